#include "pipeline/task_runner.h"

#include <chrono>
#include <map>
#include <mutex>

#include "io/per_process.h"
#include "pipeline/read_ahead.h"
#include "pipeline/thread_group.h"
#include "pipeline/threads.h"

namespace ringloader {
namespace {

std::chrono::steady_clock::time_point soon() {
  return std::chrono::steady_clock::now() + std::chrono::seconds(2);
}

}  // namespace

struct TaskRunner::ThreadSet {
  explicit ThreadSet(int count)
      : readers(Threads::for_waiting(ReadAhead(count).readers())),
        workers(Threads::for_work(count)) {}
  ~ThreadSet() {
    const auto deadline = is_stuck ? std::chrono::steady_clock::now() : soon();
    workers->end(deadline);
    readers->end(deadline);
  }
  ThreadSet(const ThreadSet&) = delete;
  ThreadSet& operator=(const ThreadSet&) = delete;

  static std::shared_ptr<ThreadSet> of_size(int count) {
    struct Sets {
      std::mutex lock;
      std::map<int, std::weak_ptr<ThreadSet>> by_size;
    };
    auto& all = per_process<Sets>();
    const std::scoped_lock guard(all.lock);
    std::shared_ptr<ThreadSet> set = all.by_size[count].lock();
    if (!set || set->is_stuck) all.by_size[count] = set = std::make_shared<ThreadSet>(count);
    return set;
  }

  std::shared_ptr<Threads> readers;
  std::shared_ptr<Threads> workers;
  std::atomic<bool> is_stuck = false;  ///< A thread is, so later runners get others.
};

TaskRunner::TaskRunner(const std::shared_ptr<Work>& work, Work::GroupSizes group_sizes, int threads)
    : threads_(ThreadSet::of_size(threads)),
      workers_(std::make_shared<ThreadGroup>(work, threads_->workers, 0, group_sizes.workers)),
      readers_(std::make_shared<ThreadGroup>(work, threads_->readers, group_sizes.workers,
                                             group_sizes.readers)) {
  ThreadGroup::pair(workers_, readers_);
}

TaskRunner::~TaskRunner() {
  workers_->stop();
  readers_->stop();
  const auto deadline = soon();
  if (!workers_->wait(deadline) || !readers_->wait(deadline)) threads_->is_stuck = true;
}

void TaskRunner::wake() { workers_->wake(); }

}  // namespace ringloader
