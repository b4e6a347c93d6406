// A runner's task slots for one kind of thread, workers or readers. A task slot is either idle
// here, or with one of those threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "pipeline/task_runner.h"

namespace ringloader {

class Threads;

class ThreadGroup : public std::enable_shared_from_this<ThreadGroup> {
 public:
  ThreadGroup(std::shared_ptr<Work> work, std::shared_ptr<Threads> threads, int first_task_slot,
              int task_slots);

  /// Lets each wake the other. Call it before the first `wake`.
  static void pair(const std::shared_ptr<ThreadGroup>& workers,
                   const std::shared_ptr<ThreadGroup>& readers);

  void wake();
  void stop();

  /// After `stop`. False if a task is still running at the deadline.
  bool wait(std::chrono::steady_clock::time_point deadline);

  // For the threads.

  /// On Task::none the task slot has become idle. After any other, call `finish`.
  Work::Task claim(int task_slot);
  void finish();
  Work& work() { return *work_; }

 private:
  std::shared_ptr<Work> work_;
  std::shared_ptr<Threads> threads_;
  std::weak_ptr<ThreadGroup> other_;
  bool are_readers_ = false;
  std::mutex lock_;
  std::condition_variable finished_;
  std::vector<int> idle_;
  std::atomic<int> running_ = 0;
  std::atomic<std::uint64_t> wakes_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace ringloader
