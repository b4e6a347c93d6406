#include "pipeline/thread_group.h"

#include <numeric>

#include "pipeline/threads.h"

namespace ringloader {

ThreadGroup::ThreadGroup(std::shared_ptr<Work> work, std::shared_ptr<Threads> threads,
                         int first_task_slot, int task_slots)
    : work_(std::move(work)), threads_(std::move(threads)), idle_(task_slots) {
  std::iota(idle_.begin(), idle_.end(), first_task_slot);
}

void ThreadGroup::pair(const std::shared_ptr<ThreadGroup>& workers,
                       const std::shared_ptr<ThreadGroup>& readers) {
  workers->other_ = readers;
  readers->other_ = workers;
  readers->are_readers_ = true;
}

void ThreadGroup::wake() {
  const std::scoped_lock guard(lock_);
  ++wakes_;
  if (idle_.empty() || stopped_) return;
  threads_->post({shared_from_this(), idle_.back()});
  idle_.pop_back();
}

void ThreadGroup::stop() {
  const std::scoped_lock guard(lock_);
  stopped_ = true;
}

bool ThreadGroup::wait(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock guard(lock_);
  return finished_.wait_until(guard, deadline, [this] { return running_ == 0; });
}

Work::Task ThreadGroup::claim(int task_slot) {
  ++running_;
  while (!stopped_) {
    const std::uint64_t wakes = wakes_;
    const Work::Claim claim = work_->claim(task_slot);
    if (are_readers_ ? claim.has_reads : claim.has_more) wake();
    if (are_readers_ ? claim.has_more : claim.has_reads) {
      if (const std::shared_ptr<ThreadGroup> other = other_.lock()) other->wake();
    }
    if (claim.task != Work::Task::none) return claim.task;
    const std::scoped_lock guard(lock_);
    if (wakes_ != wakes) continue;  // Work arrived while no task slot was idle yet.
    idle_.push_back(task_slot);
    break;
  }
  finish();
  return Work::Task::none;
}

void ThreadGroup::finish() {
  if (--running_ > 0 || !stopped_) return;
  const std::scoped_lock guard(lock_);
  finished_.notify_all();
}

}  // namespace ringloader
