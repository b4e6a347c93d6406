// Runs work on a oneTBB flow graph.
//
//        .--> read --> draw --.
//   claim                      >--> claim ...
//        '--> render ---------'
//
// What circulates is a lane, one per thread, and not a sample. `claim` gives the lane the most
// urgent task there is at that moment, which is how all threads come to work on the oldest batch.
// A lane with nothing to do leaves the graph until `wake`. No node waits for anything but a file.
//
// When files are slow to read, a second crew of lanes reads them ahead. Those mostly wait, so they
// have plain threads outside the graph, each started when it is first needed.
//
// All executors of a process that ask for the same number of threads share them. The threads end
// with the last of those executors.
//
// TBB does not survive a fork. In a forked child, plain threads take the same steps.
#pragma once

#include <cstdint>
#include <memory>

namespace ringloader {

/// Errors are values: none of these may throw. Calls for one lane never overlap.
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

  /// The lanes of the workers come first.
  struct Crews {
    int workers = 1;
    int readers = 0;
  };

  virtual Claim claim(int lane) noexcept = 0;
  virtual void read(int lane) noexcept = 0;
  virtual void draw(int lane) noexcept = 0;
  virtual void render(int lane) noexcept = 0;
};

class Crew;

class Executor {
 public:
  /// Throws if the `threads` cannot start.
  Executor(const std::shared_ptr<Work>& work, Work::Crews crews, int threads);

  /// Lets running tasks finish, and claims no more. A thread that is stuck in a read is left to
  /// end by itself. In a forked child the executor must be leaked instead.
  ~Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Call after anything but a task has made new work claimable. Any thread; never blocks.
  void wake();

 private:
  struct ThreadSet;
  std::shared_ptr<ThreadSet> threads_;
  std::shared_ptr<Crew> workers_;
  std::shared_ptr<Crew> readers_;
};

}  // namespace ringloader
