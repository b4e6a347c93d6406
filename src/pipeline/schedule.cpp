#include "pipeline/schedule.h"

#include <algorithm>
#include <stdexcept>

namespace ringloader {

Schedule::Schedule(PipelineOptions options, ImageReader reader, std::vector<Stream> streams,
                   std::shared_ptr<Ring> ring, std::function<void()> wake)
    : options_(options),
      ring_(std::move(ring)),
      wake_(std::move(wake)),
      read_ahead_(options.threads),
      starvation_(options.threads),
      task_slots_(options.threads + read_ahead_.readers()),
      reader_(std::make_shared<ImageReader>(std::move(reader))),
      streams_(std::move(streams)) {}

std::size_t Schedule::most_open() const {
  return 8 + 4 * static_cast<std::size_t>(options_.threads) + read_ahead_.files();
}

// The consumer's side.

void Schedule::submit(std::vector<SampleRequest> requests, std::size_t stream) {
  auto job = std::make_shared<Job>();
  job->stream = stream;
  job->requests = std::move(requests);
  const Locked guard(*this);
  if (closed_) throw std::invalid_argument("the iterator has been shut down");
  if (stream >= streams_.size()) throw std::out_of_range("no such stream");
  job->reader = reader_;
  job->number = taken_ + window_.size();
  window_.push_back({std::move(job), nullptr});
  start_batches();
}

void Schedule::set_cache(std::shared_ptr<ImageCache> cache) {
  std::shared_ptr<const ImageReader> earlier;  // Freeing a cache takes too long for the lock.
  const Locked guard(*this);
  earlier = std::exchange(
      reader_, std::make_shared<ImageReader>(ImageReader{reader_->limits, std::move(cache)}));
}

std::uint64_t Schedule::submitted() {
  const Locked guard(*this);
  return taken_ + window_.size();
}

std::size_t Schedule::pending() {
  const Locked guard(*this);
  return window_.size();
}

bool Schedule::wait(std::chrono::nanoseconds timeout) {
  std::unique_lock guard(lock_);
  if (window_.empty()) throw std::logic_error("no batch is under way");
  consumer_wanted_.wait_for(guard, timeout, [this] {
    return ready() || (!has_fallback_threads_ && !questions_.empty());
  });
  return ready();
}

Batch Schedule::take() {
  std::optional<Locked> guard(*this);
  if (!ready()) throw std::logic_error("the oldest batch is not ready");
  const Entry entry = std::move(window_.front());
  window_.pop_front();
  ++taken_;
  --started_;
  started_samples_ -= entry.job->requests.size();
  Batch batch = std::move(entry.attempt->batch());
  batch.number = entry.job->number;
  streams_[entry.job->stream] = batch.stream_after;
  start_batches();
  guard.reset();

  if (batch.error) batch.views.clear();
  for (const Batch::Images& images : batch.views) images.lease.hand_over();
  return batch;
}

void Schedule::set_stream(std::size_t stream, const Stream& state) {
  const Locked guard(*this);
  streams_.at(stream) = state;
  restart(stream, taken_);
}

void Schedule::close() {
  const Locked guard(*this);
  closed_ = true;
  window_.clear();
  started_ = started_samples_ = 0;
  questions_.clear();
  question_asked_.notify_all();
}

bool Schedule::ready() const { return started_ > 0 && window_.front().attempt->finished(); }

void Schedule::notify_if_ready() {
  if (ready()) wakes_consumer_ = true;
}

void Schedule::start_batches() {
  while (started_ < window_.size() &&
         (started_ < options_.depth || started_samples_ < most_open())) {
    Entry& entry = window_[started_];
    entry.attempt = std::make_shared<Attempt>(entry.job, ++attempts_, options_.skip_errors);
    ++started_;
    started_samples_ += entry.job->requests.size();
    ring_->keep_warm(started_ + 2);  // The trainer holds one batch while it asks for the next.
    advance(entry.job->stream);
  }
}

// Draws.

void Schedule::advance(std::size_t stream) {
  const Stream* before = &streams_[stream];
  for (std::size_t i = 0; i < started_; ++i) {
    if (window_[i].job->stream != stream) continue;
    Attempt& attempt = *window_[i].attempt;
    if (auto question = attempt.draw(*before, *ring_)) ask(*question);
    if (!attempt.fully_drawn()) break;
    before = &attempt.batch().stream_after;
  }
  notify_if_ready();
}

void Schedule::restart(std::size_t stream, std::uint64_t first_batch) {
  for (std::size_t i = first_batch - taken_; i < started_; ++i) {
    Entry& entry = window_[i];
    if (entry.job->stream != stream) continue;
    entry.attempt = std::make_shared<Attempt>(entry.job, ++attempts_, options_.skip_errors);
  }
  advance(stream);
}

Attempt* Schedule::find(std::uint64_t batch, std::uint64_t attempt) const {
  if (batch < taken_ || batch - taken_ >= started_) return nullptr;
  Attempt* current = window_[batch - taken_].attempt.get();
  return current->id() == attempt ? current : nullptr;
}

// The fallback threads' side.

void Schedule::ask(const Question& question) {
  questions_.push_back(question);
  question_asked_.notify_one();
  if (!has_fallback_threads_) wakes_consumer_ = true;
}

void Schedule::ask_to_decode(Attempt& attempt, std::size_t index,
                             std::optional<net::Problem> problem) {
  std::shared_ptr<net::Response> file;
  if (attempt.job().requests[index].download) {
    file = std::make_shared<net::Response>();
    file->body = std::move(attempt.sample(index).image.file);
    file->problem = std::move(problem);
  } else {
    recycle(std::move(attempt.sample(index).image.file));
  }
  ask({.kind = Question::Kind::decode,
       .batch = attempt.job().number,
       .sample = index,
       .attempt = attempt.id(),
       .file = std::move(file)});
}

std::size_t Schedule::unclaimed_questions() {
  const Locked guard(*this);
  return questions_.size();
}

std::optional<Question> Schedule::next_question(std::chrono::nanoseconds patience) {
  std::unique_lock guard(lock_);
  has_fallback_threads_ = true;
  while (question_asked_.wait_for(guard, patience, [this] {
    return closed_ || !questions_.empty();
  }) && !closed_) {
    Question question = std::move(questions_.front());
    questions_.pop_front();
    if (find(question.batch, question.attempt) != nullptr) return question;
  }
  has_fallback_threads_ = false;  // If another is left, its next call says so.
  return std::nullopt;
}

void Schedule::answer_decode(const Question& question, std::unique_ptr<OwnedImage> image) {
  const Locked guard(*this);
  Attempt* attempt = find(question.batch, question.attempt);
  if (attempt == nullptr) return;
  Job& job = attempt->job();
  Sample& sample = attempt->sample(question.sample);
  job.verdicts[question.sample] = image ? Job::Verdict::fallback_only : Job::Verdict::undecodable;

  const bool drawn = sample.state == Sample::State::drawn;
  const Chain& chain = *job.requests[question.sample].chain;
  const bool is_as_drawn =
      image && image->view.size == sample.image.info.size && sample.image.orientation == 1 &&
      &chain.for_channels(image->channels) == &attempt->chain_of(question.sample);
  if (drawn && !is_as_drawn) {
    restart(job.stream, job.number);
    return;
  }
  if (image) {
    sample.image.info.size = image->view.size;
    sample.image.info.channels = image->channels;
    sample.image.orientation = 1;
    sample.fallback = std::move(image);
    ++attempt->batch().fallbacks;
  }
  if (drawn) {
    attempt->render_again(question.sample);
  } else {
    sample.state = sample.fallback ? Sample::State::open : Sample::State::undecodable;
    advance(job.stream);
  }
}

void Schedule::answer_query(const Question& question, Answer answer) {
  const Locked guard(*this);
  Attempt* attempt = find(question.batch, question.attempt);
  if (attempt == nullptr) return;
  attempt->job().answers[question.query] = std::move(answer);
  attempt->query_answered();
  advance(attempt->job().stream);
}

}  // namespace ringloader
