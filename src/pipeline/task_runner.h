// Runs work on a oneTBB flow graph.
//
//        .--> read --> draw --.
//   claim                      >--> claim ...
//        '--> render ---------'
//
// What circulates is not a sample but a task slot: the permission to run one task. There is one
// for each thread. `claim` gives it the most urgent task there is at that moment, which is how all
// threads come to work on the oldest batch. With nothing to do it leaves the graph until `wake`.
// No node waits for anything but a file.
//
// When files are slow to read, a second group of task slots reads them ahead. Those mostly wait, so
// they have plain threads outside the graph, each started when it is first needed.
//
// All runners of a process that ask for the same number of threads share them. The threads end
// with the last of those runners.
//
// TBB does not survive a fork. In a forked child, plain threads take the same steps.
#pragma once

#include <cstdint>
#include <memory>

namespace ringloader {

/// Errors are values: none of these may throw. Calls for one task slot never overlap.
class Work {
 public:
  Work() = default;
  virtual ~Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;

  enum class Task : std::uint8_t { none, read, render };
  struct Claim {
    Task task = Task::none;
    bool has_more = false;   ///< A worker would find another task.
    bool has_reads = false;  ///< A reader would.
  };

  /// The task slots of the workers come first.
  struct GroupSizes {
    int workers = 1;
    int readers = 0;
  };

  virtual Claim claim(int task_slot) noexcept = 0;
  virtual void read(int task_slot) noexcept = 0;
  virtual void draw(int task_slot) noexcept = 0;
  virtual void render(int task_slot) noexcept = 0;
};

class ThreadGroup;

class TaskRunner {
 public:
  /// Throws if the `threads` cannot start.
  TaskRunner(const std::shared_ptr<Work>& work, Work::GroupSizes group_sizes, int threads);

  /// Lets running tasks finish, and claims no more. A thread that is stuck in a read is left to
  /// end by itself. In a forked child the runner must be leaked instead.
  ~TaskRunner();
  TaskRunner(const TaskRunner&) = delete;
  TaskRunner& operator=(const TaskRunner&) = delete;

  /// Call after anything but a task has made new work claimable. Any thread; never blocks.
  void wake();

 private:
  struct ThreadSet;
  std::shared_ptr<ThreadSet> threads_;
  std::shared_ptr<ThreadGroup> workers_;
  std::shared_ptr<ThreadGroup> readers_;
};

}  // namespace ringloader
