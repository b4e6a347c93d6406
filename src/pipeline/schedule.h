// The batches that are under way, and the order in which their samples are worked on.
//
// One lock guards it all. Files are read, and pixels made, outside the lock; draws are made inside
// it, which keeps each stream serial. Thread-safe.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "pipeline/attempt.h"
#include "pipeline/read_ahead.h"
#include "pipeline/starvation.h"
#include "pipeline/task_runner.h"

namespace ringloader {

struct PipelineOptions {
  int threads = 1;
  /// How many batches are worked on at once; more if they are too small to occupy the threads.
  std::size_t depth = 2;
  bool skip_errors = false;
};

class Schedule final : public Work {
 public:
  /// `wake` is called when a download has arrived that a task slot could read.
  Schedule(PipelineOptions options, ImageReader reader, std::vector<Stream> streams,
           std::shared_ptr<Ring> ring, std::function<void()> wake);

  // These are documented at Pipeline.
  void submit(std::vector<SampleRequest> requests, std::size_t stream);
  void set_cache(std::shared_ptr<ImageCache> cache);
  [[nodiscard]] std::uint64_t submitted();
  [[nodiscard]] std::size_t pending();
  bool wait(std::chrono::nanoseconds timeout);
  Batch take();
  void set_stream(std::size_t stream, const Stream& state);
  [[nodiscard]] std::size_t unclaimed_questions();
  std::optional<Question> next_question(std::chrono::nanoseconds patience);
  void answer_decode(const Question& question, std::unique_ptr<OwnedImage> image);
  void answer_query(const Question& question, Answer answer);
  void close();
  StageTimes& times() { return times_; }

  [[nodiscard]] GroupSizes group_sizes() const { return {options_.threads, read_ahead_.readers()}; }

  Claim claim(int task_slot) noexcept override;
  void read(int task_slot) noexcept override;
  void draw(int task_slot) noexcept override;
  void render(int task_slot) noexcept override;

 private:
  struct TaskSlot {
    std::shared_ptr<Attempt> attempt;
    std::size_t index = 0;
    bool readable = false;
    bool has_waited = false;
  };
  class Locked;

  /// The oldest batches that have such a task, and whether the one to read is the older.
  struct Openings {
    const std::shared_ptr<Attempt>* render = nullptr;
    const std::shared_ptr<Attempt>* read = nullptr;
    bool read_comes_first = false;
    bool awaits_download = false;
  };

  struct Entry {
    std::shared_ptr<Job> job;
    std::shared_ptr<Attempt> attempt;  ///< Null until the batch is started.
  };

  // All of these are called with the lock held.
  [[nodiscard]] Openings openings() const;
  [[nodiscard]] Task task_for(bool is_reader, const Openings& found) const;
  /// Bounds the files and fallback images in memory.
  [[nodiscard]] std::size_t most_open() const;
  bool begin_read(Attempt& attempt, std::size_t index);
  void start_batches();
  void advance(std::size_t stream);
  void restart(std::size_t stream, std::uint64_t first_batch);
  void ask_to_decode(Attempt& attempt, std::size_t index, std::optional<net::Problem> problem = {});
  void ask(const Question& question);
  void recycle(Buffer buffer);
  void notify_if_ready();
  [[nodiscard]] bool ready() const;
  [[nodiscard]] Attempt* find(std::uint64_t batch, std::uint64_t attempt) const;

  const PipelineOptions options_;
  const std::shared_ptr<Ring> ring_;
  const std::function<void()> wake_;
  ReadAhead read_ahead_;  ///< Guarded by the lock, as is the next.
  Starvation starvation_;
  std::vector<TaskSlot> task_slots_;
  StageTimes times_;

  std::mutex lock_;
  std::condition_variable consumer_wanted_;
  std::condition_variable question_asked_;
  std::shared_ptr<const ImageReader> reader_;
  std::vector<Stream> streams_;  ///< As the batches taken so far have left them.
  std::deque<Entry> window_;     ///< Oldest first. The started ones are a prefix.
  std::size_t reading_ = 0;
  std::size_t started_ = 0;
  std::size_t started_samples_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t attempts_ = 0;
  std::deque<Question> questions_;
  std::vector<Buffer> spare_buffers_;
  bool has_fallback_threads_ = false;
  bool wakes_consumer_ = false;
  bool closed_ = false;
};

/// It wakes the consumer only after unlocking, as that is a system call.
class Schedule::Locked {
 public:
  explicit Locked(Schedule& schedule) : schedule_(schedule), guard_(schedule.lock_) {
    if (StageTimes::times_locks) watch_.emplace();
  }
  ~Locked() {
    const bool wakes = std::exchange(schedule_.wakes_consumer_, false);
    if (watch_) schedule_.times_.locked += watch_->lap();
    guard_.unlock();
    if (wakes) schedule_.consumer_wanted_.notify_all();
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;

 private:
  Schedule& schedule_;
  std::unique_lock<std::mutex> guard_;
  std::optional<Stopwatch> watch_;
};

}  // namespace ringloader
