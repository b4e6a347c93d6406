// One try at making a batch, as a state machine. It runs nothing itself.
//
// Draws are speculative. Stock decodes a file before it draws for it, so a bad file draws nothing,
// but we need the draws to know what to decode. When a file turns out bad after its draws, that
// is noted in the job, and the attempt is replaced by one that knows it from the start.
//
// Not thread-safe. A sample that was claimed belongs to its task slot until that reports back.
#pragma once

#include <deque>

#include "pipeline/batch.h"
#include "pipeline/image_reader.h"

namespace ringloader {

/// A submitted batch, and what earlier attempts have found out about it.
struct Job {
  std::uint64_t number = 0;
  std::size_t stream = 0;
  std::vector<SampleRequest> requests;
  std::shared_ptr<const ImageReader> reader;

  enum class Verdict : std::uint8_t { undecodable, fallback_only };
  std::map<std::size_t, Verdict> verdicts;
  Answers answers;
};

struct Sample {
  Sample() {}  // NOLINT(modernize-use-equals-default): that would clear the recipes' storage too.

  enum class State : std::uint8_t { unread, open, undecodable, drawn };
  State state = State::unread;

  OpenImage image;
  std::unique_ptr<OwnedImage> fallback;  ///< Takes the place of the file.

  Recipes recipes;
  boost::container::small_vector<std::byte*, 1>
      outputs;  ///< Empty if the file only has to be shown to decode.
};

class Attempt {
 public:
  Attempt(std::shared_ptr<Job> job, std::uint64_t id, bool skip_errors);

  [[nodiscard]] Job& job() const { return *job_; }
  [[nodiscard]] std::uint64_t id() const { return id_; }
  Sample& sample(std::size_t index) { return samples_[index]; }

  /// Once the sample is open.
  [[nodiscard]] const Chain& chain_of(std::size_t index) const {
    return job_->requests[index].chain->for_channels(samples_[index].image.info.channels);
  }

  // Each claim needs its `has`.
  std::size_t claim_read() { return next_read_++; }
  std::size_t claim_render();
  [[nodiscard]] bool has_reads() const { return next_read_ < end_; }
  [[nodiscard]] bool has_renders() const { return !renderable_.empty(); }

  /// With `has_reads`: whether the next file is there. If not, `wake` is called when it is.
  [[nodiscard]] bool can_read(const std::function<void()>& wake) const {
    const std::shared_ptr<net::Download>& download = job_->requests[next_read_].download;
    return !download || download->is_ready(wake);
  }

  /// Samples that hold memory: claimed for reading, and not finished.
  [[nodiscard]] std::size_t open_samples() const;

  /// Draws for as many samples as are open, in order, and acquires the slot at the first.
  /// `before` is the stream as the previous batch left it. Returns a question if it has a new one.
  std::optional<Question> draw(const Stream& before, Ring& ring);
  void query_answered() { waits_for_answer_ = false; }

  /// Hands a drawn sample out again, after the fallback decoder has supplied its pixels.
  void render_again(std::size_t index) { renderable_.push_back(index); }
  void finish_sample();

  /// Keeps the first error in sample order.
  void fail(Failure failure);

  [[nodiscard]] bool fully_drawn() const { return batch_begun_ && next_draw_ >= end_; }
  [[nodiscard]] bool finished() const { return fully_drawn() && finished_ == next_draw_; }

  Batch& batch() { return batch_; }

 private:
  /// False if the sample has to wait for an answer.
  bool draw_sample(std::size_t index, Ring& ring, std::optional<Question>& question);
  void place(std::size_t index, Ring& ring);
  void reject(Failure failure);

  std::shared_ptr<Job> job_;
  std::uint64_t id_;
  bool skip_errors_;
  std::vector<Sample> samples_;
  Batch batch_;
  std::optional<Failure> ragged_;  ///< Stock notices only when collating, after all other errors.

  std::size_t end_;  ///< An error ends the batch early.
  std::size_t next_read_ = 0;
  std::size_t next_draw_ = 0;
  std::size_t finished_ = 0;
  std::deque<std::size_t> renderable_;
  bool batch_begun_ = false;
  bool waits_for_answer_ = false;
};

}  // namespace ringloader
