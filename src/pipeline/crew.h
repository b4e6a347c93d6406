// Some of an executor's lanes, which of them are idle, and their threads. A subclass decides how a
// lane is moved along.
#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "pipeline/executor.h"

namespace ringloader {

class Crew : public std::enable_shared_from_this<Crew> {
 public:
  Crew(std::shared_ptr<Work> work, int first_lane, int lanes);
  virtual ~Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  /// Lets each wake the other. Call it before a thread is started.
  static void pair(const std::shared_ptr<Crew>& workers, const std::shared_ptr<Crew>& readers);

  /// Before the first `wake`, or from `resume`.
  void start_thread(int thread);

  void wake();
  void stop();

  /// After `stop`. A thread that is still running at the deadline is left to end by itself.
  void join(std::chrono::steady_clock::time_point deadline);

 protected:
  /// The body of a thread. Returns after `stop`.
  virtual void serve(int thread) = 0;

  /// These two are called with the lock held.
  virtual void resume(int lane) = 0;
  virtual void dismiss() = 0;

  /// On Task::none the lane has become idle.
  Work::Task claim(int lane);

  Work& work() { return *work_; }
  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  struct Thread {
    std::future<void> finished;
    std::thread handle;
  };

  std::shared_ptr<Work> work_;
  std::weak_ptr<Crew> other_;
  bool are_readers_ = false;
  std::mutex lock_;
  std::vector<int> idle_;
  std::vector<Thread> threads_;
  std::atomic<std::uint64_t> wakes_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace ringloader
