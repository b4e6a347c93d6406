#include "pipeline/crew.h"

#include <numeric>

#include "pipeline/threads.h"

namespace ringloader {

Crew::Crew(std::shared_ptr<Work> work, std::shared_ptr<Threads> threads, int first_lane, int lanes)
    : work_(std::move(work)), threads_(std::move(threads)), idle_(lanes) {
  std::iota(idle_.begin(), idle_.end(), first_lane);
}

void Crew::pair(const std::shared_ptr<Crew>& workers, const std::shared_ptr<Crew>& readers) {
  workers->other_ = readers;
  readers->other_ = workers;
  readers->are_readers_ = true;
}

void Crew::wake() {
  const std::scoped_lock guard(lock_);
  ++wakes_;
  if (idle_.empty() || stopped_) return;
  threads_->post({shared_from_this(), idle_.back()});
  idle_.pop_back();
}

void Crew::stop() {
  const std::scoped_lock guard(lock_);
  stopped_ = true;
}

bool Crew::wait(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock guard(lock_);
  return finished_.wait_until(guard, deadline, [this] { return running_ == 0; });
}

Work::Task Crew::claim(int lane) {
  ++running_;
  while (!stopped_) {
    const std::uint64_t wakes = wakes_;
    const Work::Claim claim = work_->claim(lane);
    if (are_readers_ ? claim.has_reads : claim.has_more) wake();
    if (are_readers_ ? claim.has_more : claim.has_reads) {
      if (const std::shared_ptr<Crew> other = other_.lock()) other->wake();
    }
    if (claim.task != Work::Task::none) return claim.task;
    const std::scoped_lock guard(lock_);
    if (wakes_ != wakes) continue;  // Work arrived while no lane was idle yet.
    idle_.push_back(lane);
    break;
  }
  finish();
  return Work::Task::none;
}

void Crew::finish() {
  if (--running_ > 0 || !stopped_) return;
  const std::scoped_lock guard(lock_);
  finished_.notify_all();
}

}  // namespace ringloader
