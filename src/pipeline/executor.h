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
// TBB does not survive a fork. In a child of a process that has used it, plain threads take the
// same steps.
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
    bool more = false;  ///< Another lane may find a task too.
  };

  virtual Claim claim(int lane) noexcept = 0;
  virtual void read(int lane) noexcept = 0;
  virtual void draw(int lane) noexcept = 0;
  virtual void render(int lane) noexcept = 0;
};

class Executor {
 public:
  /// Starts one thread per lane.
  Executor(std::shared_ptr<Work> work, int lanes);

  /// Lets running tasks finish, and claims no more. A thread that is stuck in a read is left to
  /// end by itself. In a forked child the executor must be leaked instead.
  ~Executor();
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// Call after anything but a task has made new work claimable. Any thread; never blocks.
  void wake();

  class Crew;

 private:
  struct Threads;
  void stop() noexcept;

  std::shared_ptr<Crew> crew_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace ringloader
