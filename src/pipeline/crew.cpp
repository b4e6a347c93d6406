#include "pipeline/crew.h"

#include <numeric>

#include "io/own_thread.h"

namespace ringloader {

Crew::Crew(std::shared_ptr<Work> work, int first_lane, int lanes)
    : work_(std::move(work)), idle_(lanes) {
  std::iota(idle_.begin(), idle_.end(), first_lane);
  threads_.reserve(lanes);
}

void Crew::pair(const std::shared_ptr<Crew>& workers, const std::shared_ptr<Crew>& readers) {
  workers->other_ = readers;
  readers->other_ = workers;
  readers->are_readers_ = true;
}

void Crew::start_thread(int thread) {
  std::packaged_task<void()> body([self = shared_from_this(), thread] {
    prepare_own_thread(self->are_readers_ ? "ringloader-read" : "ringloader");
    self->serve(thread);
  });
  std::future<void> finished = body.get_future();
  threads_.push_back({std::move(finished), std::thread(std::move(body))});
}

void Crew::wake() {
  const std::scoped_lock guard(lock_);
  ++wakes_;
  if (idle_.empty() || stopped_) return;
  resume(idle_.back());
  idle_.pop_back();
}

void Crew::stop() {
  const std::scoped_lock guard(lock_);
  stopped_ = true;
  dismiss();
}

void Crew::join(std::chrono::steady_clock::time_point deadline) {
  for (Thread& thread : threads_) {
    if (thread.finished.wait_until(deadline) == std::future_status::ready) {
      thread.handle.join();
    } else {
      thread.handle.detach();
    }
  }
  threads_.clear();  // Each future keeps this crew alive.
}

Work::Task Crew::claim(int lane) {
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
  return Work::Task::none;
}

}  // namespace ringloader
