// Threads that move the task slots of any number of thread groups along. Task slots take turns task
// by task, so a busy loader does not hold up another. Thread-safe.
#pragma once

#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace ringloader {

class ThreadGroup;

struct TaskSlot {
  std::shared_ptr<ThreadGroup> group;
  int number = 0;
};

class Threads : public std::enable_shared_from_this<Threads> {
 public:
  explicit Threads(const char* name) : name_(name) {}
  virtual ~Threads() = default;
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;

  /// Never blocks.
  virtual void post(TaskSlot task_slot) = 0;

  /// Call it once, when all thread groups have stopped. A thread that is still running at the
  /// deadline is left to end by itself.
  void end(std::chrono::steady_clock::time_point deadline);

  /// Starts `count` threads that run a oneTBB flow graph, or plain ones where TBB cannot be used.
  /// Throws if they cannot start.
  static std::shared_ptr<Threads> for_work(int count);

  /// Up to `most` plain threads, each started when it is first needed.
  static std::shared_ptr<Threads> for_waiting(int most);

 protected:
  /// The body of a thread. Returns after `dismiss`.
  virtual void serve(int thread) = 0;
  virtual void dismiss() = 0;

  // These need the lock.
  void start_thread();
  [[nodiscard]] int count() const { return static_cast<int>(threads_.size()); }
  TaskSlot oldest();

  std::mutex lock_;
  std::deque<TaskSlot> waiting_;

 private:
  struct Thread {
    std::future<void> finished;
    std::thread handle;
  };
  const char* name_;
  std::vector<Thread> threads_;
};

}  // namespace ringloader
