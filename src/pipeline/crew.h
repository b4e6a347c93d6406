// Some of an executor's lanes, and which of them are idle. A lane that is not idle is in the hands
// of the crew's threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "pipeline/executor.h"

namespace ringloader {

class Threads;

class Crew : public std::enable_shared_from_this<Crew> {
 public:
  Crew(std::shared_ptr<Work> work, std::shared_ptr<Threads> threads, int first_lane, int lanes);

  /// Lets each wake the other. Call it before the first `wake`.
  static void pair(const std::shared_ptr<Crew>& workers, const std::shared_ptr<Crew>& readers);

  void wake();
  void stop();

  /// After `stop`. False if a task is still running at the deadline.
  bool wait(std::chrono::steady_clock::time_point deadline);

  // For the threads.

  /// On Task::none the lane has become idle. After any other, call `finish`.
  Work::Task claim(int lane);
  void finish();
  Work& work() { return *work_; }

 private:
  std::shared_ptr<Work> work_;
  std::shared_ptr<Threads> threads_;
  std::weak_ptr<Crew> other_;
  bool are_readers_ = false;
  std::mutex lock_;
  std::condition_variable finished_;
  std::vector<int> idle_;
  std::atomic<int> running_ = 0;
  std::atomic<std::uint64_t> wakes_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace ringloader
