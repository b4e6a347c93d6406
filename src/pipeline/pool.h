// Makes batches from data in memory, where nothing has to be read and nothing can be damaged.
//
// A batch is a loop that is cut into chunks. The graph's threads take chunks of the oldest loop,
// and the consumer takes chunks of the loop that it waits for. So handing a batch over costs only
// the wake-up, and a batch that is not worth even that never leaves the calling thread.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>

#include "augment/recipe.h"

namespace ringloader {

struct Loop {
  std::size_t count = 0;
  /// What one iteration costs, as the number of bytes that could be copied in that time.
  std::size_t cost = 0;
  /// Runs the iterations from `begin` up to `end`. Any thread may call it.
  std::function<void(std::size_t begin, std::size_t end, Scratch&)> body;
};

/// A loop that has been started. Destroying it drops the chunks that have not begun and waits for
/// the others, so the body's memory has to outlive only this handle.
class RunningLoop {
 public:
  struct State;
  explicit RunningLoop(std::shared_ptr<State> state) : state_(std::move(state)) {}
  ~RunningLoop();
  RunningLoop(RunningLoop&&) = default;
  RunningLoop& operator=(RunningLoop&&) = delete;

  /// Helps until the loop is done, and throws what the body threw. In a forked child, it throws
  /// for a loop that the parent's threads were given.
  void finish();

  /// As `finish`, but does not help with a loop that the pool's threads were given.
  void wait();

  [[nodiscard]] bool is_done() const;

 private:
  std::shared_ptr<State> state_;
};

class Pool {
 public:
  /// It uses `helpers` of the process's set of `threads` at a time, from the first loop that needs
  /// them on.
  Pool(int helpers, int threads);
  explicit Pool(int threads) : Pool(threads, threads) {}
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  /// A loop that costs less is left entirely to `finish`.
  static constexpr std::size_t kWorthAThread = std::size_t{128} << 10;

  /// Any thread of the process that made the pool. Never blocks.
  RunningLoop start(Loop loop);

  /// The nanoseconds that its threads have worked since the last call.
  std::int64_t collect_time();

 private:
  struct Parts;
  pid_t owner_;
  std::unique_ptr<Parts> parts_;
};

}  // namespace ringloader
