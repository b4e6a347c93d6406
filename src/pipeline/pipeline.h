// Turns lists of image files into batches, in the order they were submitted.
//
// Each batch draws from one of several random streams, and a stream runs on through its batches,
// as it does in a worker of the stock loader. The result never depends on the number of threads.
//
// One thread, the consumer, submits and takes. Any number of fallback threads answer questions.
#pragma once

#include <sys/types.h>

#include "pipeline/schedule.h"

namespace ringloader {

class Pipeline {
 public:
  Pipeline(PipelineOptions options, ImageReader reader, std::vector<Stream> streams,
           std::shared_ptr<Ring> ring);

  /// In a forked child this frees nothing: the threads that may hold locks do not exist there.
  /// Every other method throws in a child.
  ~Pipeline();
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// Never blocks. The batch costs no memory to speak of until it is among the oldest.
  void submit(std::vector<SampleRequest> requests, std::size_t stream);

  /// For the batches that are submitted from now on.
  void set_cache(std::shared_ptr<ImageCache> cache) { schedule().set_cache(std::move(cache)); }

  /// The number that the next batch will get.
  [[nodiscard]] std::uint64_t submitted() { return schedule().submitted(); }

  /// How many batches are submitted and not yet taken.
  [[nodiscard]] std::size_t pending() { return schedule().pending(); }

  /// True once the oldest batch can be taken. While no thread is calling `next_question`, it
  /// also returns, early, when there is a question.
  bool wait(std::chrono::nanoseconds timeout) { return schedule().wait(timeout); }

  Batch take();

  /// Replaces the state that the batches taken so far have left; later batches are made again.
  void set_stream(std::size_t stream, const Stream& state);

  [[nodiscard]] std::size_t unclaimed_questions() { return schedule().unclaimed_questions(); }

  /// Blocks until there is one, which the caller must answer. Empty once the pipeline is closed, or
  /// when the caller's `patience` is over; it should then end.
  std::optional<Question> next_question(std::chrono::nanoseconds patience = std::chrono::years(9)) {
    return schedule().next_question(patience);
  }

  /// `image` is null if the file cannot be decoded.
  void answer_decode(const Question& question, std::unique_ptr<OwnedImage> image);
  void answer_query(const Question& question, Answer answer);

  StageTimes& times() { return schedule().times(); }

  /// Drops all batches and lets go of the threads. Answers that arrive later are ignored.
  void close();

 private:
  Schedule& schedule();
  void wake();

  struct Parts;
  pid_t owner_;
  std::shared_ptr<Parts> parts_;
};

}  // namespace ringloader
