#include "pipeline/pipeline.h"

#include <unistd.h>

#include <new>
#include <stdexcept>

namespace ringloader {

struct Pipeline::Parts {
  std::shared_ptr<Schedule> schedule;
  std::mutex lock;  // Fallback threads wake the runner while the consumer closes it.
  std::unique_ptr<TaskRunner> runner;

  void wake() {
    const std::scoped_lock guard(lock);
    if (runner) runner->wake();
  }
};

Pipeline::Pipeline(PipelineOptions options, ImageReader reader, std::vector<Stream> streams,
                   std::shared_ptr<Ring> ring)
    : owner_(getpid()), parts_(std::make_shared<Parts>()) {
  if (options.threads < 1 || options.depth < 1) {
    throw std::invalid_argument("a pipeline needs at least one thread and a depth of one");
  }
  const auto wake = [weak = std::weak_ptr(parts_)] {
    if (const std::shared_ptr<Parts> parts = weak.lock()) parts->wake();
  };
  parts_->schedule = std::make_shared<Schedule>(options, std::move(reader), std::move(streams),
                                                std::move(ring), wake);
  parts_->runner = std::make_unique<TaskRunner>(parts_->schedule, parts_->schedule->group_sizes(),
                                                options.threads);
}

Pipeline::~Pipeline() {
  close();
  if (getpid() != owner_) [[maybe_unused]]
    const auto* leaked = new (std::nothrow) std::shared_ptr(parts_);
}

Schedule& Pipeline::schedule() {
  if (getpid() != owner_) {
    throw std::runtime_error(
        "this iterator belongs to the parent process; after a fork, call iter() again");
  }
  return *parts_->schedule;
}

void Pipeline::wake() { parts_->wake(); }

void Pipeline::submit(std::vector<SampleRequest> requests, std::size_t stream) {
  schedule().submit(std::move(requests), stream);
  wake();
}

Batch Pipeline::take() {
  Batch batch = schedule().take();
  wake();
  return batch;
}

void Pipeline::set_stream(std::size_t stream, const Stream& state) {
  schedule().set_stream(stream, state);
  wake();
}

void Pipeline::answer_decode(const Question& question, std::unique_ptr<OwnedImage> image) {
  schedule().answer_decode(question, std::move(image));
  wake();
}

void Pipeline::answer_query(const Question& question, Answer answer) {
  schedule().answer_query(question, std::move(answer));
  wake();
}

void Pipeline::close() {
  if (getpid() != owner_) return;
  parts_->schedule->close();
  std::unique_ptr<TaskRunner> runner;
  const std::scoped_lock guard(parts_->lock);
  runner.swap(parts_->runner);  // It is destroyed, and waits, after the lock is released.
}

}  // namespace ringloader
