#include "pipeline/pool.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <vector>

#include "io/stage_times.h"
#include "pipeline/task_runner.h"

namespace ringloader {

struct RunningLoop::State {
  explicit State(Loop given)
      : loop(std::move(given)),
        grain(std::max({kChunkCost / std::max<std::size_t>(loop.cost, 1), std::size_t{1},
                        std::min(loop.count / kMostChunks,
                                 kLargestChunkCost / std::max<std::size_t>(loop.cost, 1))})) {}

  static constexpr std::size_t kChunkCost = std::size_t{32} << 10;
  /// Each claim waits for the last chunk's stores, so a long loop has larger chunks.
  static constexpr std::size_t kLargestChunkCost = std::size_t{256} << 10;
  static constexpr std::size_t kMostChunks = 8;

  Loop loop;
  std::size_t grain;
  pid_t shared_in = 0;  ///< The process whose threads work on it, if any do.
  std::atomic<std::size_t> claimed = 0;
  std::atomic<std::size_t> settled = 0;
  std::once_flag failed;
  std::exception_ptr error;

  [[nodiscard]] bool has_chunks() const { return claimed < loop.count; }
  [[nodiscard]] bool inherited() const { return shared_in != 0 && shared_in != getpid(); }

  void run_chunks(Scratch& scratch) noexcept {
    for (std::size_t begin = 0; (begin = claimed.fetch_add(grain)) < loop.count;) {
      const std::size_t end = std::min(begin + grain, loop.count);
      try {
        loop.body(begin, end, scratch);
      } catch (...) {
        std::call_once(failed, [this] { error = std::current_exception(); });
      }
      if (settled.fetch_add(end - begin) + (end - begin) == loop.count) settled.notify_all();
    }
  }

  /// Takes all remaining chunks, to drop them, and waits for those that are running.
  void settle() noexcept {
    settled += loop.count - std::min(claimed.exchange(loop.count), loop.count);
    wait();
  }

  void wait() const noexcept {
    for (std::size_t seen = 0; (seen = settled) != loop.count;) settled.wait(seen);
  }
};

RunningLoop::~RunningLoop() {
  if (!state_ || state_->inherited()) return;
  state_->settle();
  // It holds the ring's slot, and a thread may keep the state a while longer.
  state_->loop.body = nullptr;
}

void RunningLoop::finish() {
  if (state_->inherited()) {
    throw std::runtime_error(
        "this iterator belongs to the parent process; after a fork, call iter() again");
  }
  thread_local Scratch scratch;
  state_->run_chunks(scratch);
  state_->settle();
  if (state_->error) std::rethrow_exception(state_->error);
}

void RunningLoop::wait() {
  if (state_->shared_in == getpid()) state_->wait();
  finish();
}

bool RunningLoop::is_done() const { return state_->settled == state_->loop.count; }

namespace {

class LoopQueue final : public Work {
 public:
  explicit LoopQueue(int task_slots) : task_slots_(task_slots) {}

  void push(std::shared_ptr<RunningLoop::State> loop) {
    const std::scoped_lock guard(lock_);
    loops_.push_back(std::move(loop));
  }

  Claim claim(int task_slot) noexcept override {
    const std::scoped_lock guard(lock_);
    while (!loops_.empty() && !loops_.front()->has_chunks()) loops_.pop_front();
    if (loops_.empty()) return {};
    const auto& oldest = task_slots_[task_slot] = loops_.front();
    return {Task::render,
            loops_.size() > 1 || oldest->claimed + oldest->grain < oldest->loop.count};
  }

  void read(int /*task_slot*/) noexcept override {}
  void draw(int /*task_slot*/) noexcept override {}

  void render(int task_slot) noexcept override {
    Stopwatch watch;
    thread_local Scratch scratch;
    std::exchange(task_slots_[task_slot], nullptr)->run_chunks(scratch);
    busy_ += watch.lap();
  }

  std::int64_t collect_time() { return busy_.exchange(0); }

 private:
  std::vector<std::shared_ptr<RunningLoop::State>> task_slots_;
  std::atomic<std::int64_t> busy_ = 0;
  std::mutex lock_;
  std::deque<std::shared_ptr<RunningLoop::State>> loops_;
};

}  // namespace

struct Pool::Parts {
  int helpers = 0;
  int threads = 0;
  std::once_flag started;
  std::shared_ptr<LoopQueue> queue;
  std::unique_ptr<TaskRunner> runner;
};

Pool::Pool(int helpers, int threads) : owner_(getpid()), parts_(std::make_unique<Parts>()) {
  if (helpers < 0 || helpers > threads) {
    throw std::invalid_argument("a pool's helpers should be 0 to the number of threads");
  }
  parts_->helpers = helpers;
  parts_->threads = threads;
  parts_->queue = std::make_shared<LoopQueue>(helpers);
}

Pool::~Pool() {
  if (getpid() != owner_) [[maybe_unused]]
    const Parts* leaked = parts_.release();
}

std::int64_t Pool::collect_time() { return parts_->queue->collect_time(); }

RunningLoop Pool::start(Loop loop) {
  const bool small = loop.count * loop.cost < kWorthAThread;
  auto state = std::make_shared<RunningLoop::State>(std::move(loop));
  if (!small && parts_->helpers > 0 && getpid() == owner_) {
    std::call_once(parts_->started, [this] {
      parts_->runner = std::make_unique<TaskRunner>(
          parts_->queue, Work::GroupSizes{parts_->helpers}, parts_->threads);
    });
    state->shared_in = owner_;
    parts_->queue->push(state);
    parts_->runner->wake();
  }
  return RunningLoop(std::move(state));
}

}  // namespace ringloader
