// Executors that share the process's threads.
#include "pipeline/task_runner.h"

#include <gtest/gtest.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

namespace ringloader {
namespace {

/// Has a number of tasks, and notes which threads have run them.
class Counting final : public Work {
 public:
  explicit Counting(std::int64_t tasks) : left_(tasks) {}

  Claim claim(int /*task_slot*/) noexcept override {
    return left_-- > 0 ? Claim{Task::render, true} : Claim();
  }
  void read(int /*task_slot*/) noexcept override {}
  void draw(int /*task_slot*/) noexcept override {}
  void render(int /*task_slot*/) noexcept override {
    const std::scoped_lock guard(lock_);
    threads_.insert(std::this_thread::get_id());
    ++done;
    done.notify_all();
  }

  std::set<std::thread::id> await(int count) {
    for (int seen = 0; (seen = done) < count;) done.wait(seen);
    const std::scoped_lock guard(lock_);
    return threads_;
  }

  std::atomic<int> done = 0;

 private:
  std::atomic<std::int64_t> left_;
  std::mutex lock_;
  std::set<std::thread::id> threads_;
};

TEST(TaskRunner, ManyShareOneSetOfThreads) {
  std::vector<std::unique_ptr<TaskRunner>> executors;
  std::set<std::thread::id> threads;
  for (int number = 0; number < 20; ++number) {
    const auto work = std::make_shared<Counting>(100);
    executors.push_back(std::make_unique<TaskRunner>(work, Work::GroupSizes{3}, 3));
    executors.back()->wake();
    threads.merge(work->await(100));
  }
  EXPECT_LE(threads.size(), 3U);
}

TEST(TaskRunner, OneThatNeverRunsOutOfWorkDoesNotHoldUpAnother) {
  const auto endless = std::make_shared<Counting>(std::int64_t{1} << 60);
  std::optional<TaskRunner> busy(std::in_place, endless, Work::GroupSizes{2}, 2);
  busy->wake();
  endless->await(100);
  const auto brief = std::make_shared<Counting>(50);
  TaskRunner other(brief, Work::GroupSizes{2}, 2);
  other.wake();
  brief->await(50);

  busy.reset();
  const int done = endless->done;
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(endless->done, done);
}

}  // namespace
}  // namespace ringloader
