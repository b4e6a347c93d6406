#include "pipeline/schedule.h"

#include <algorithm>
#include <stdexcept>

namespace ringloader {
namespace {

/// False if the native decoder declines the file after all.
bool render_sample(Sample& sample, const Chain& chain, Scratch& scratch, StageTimes& times) {
  Stopwatch watch;
  const bool is_wanted = !sample.outputs.empty();
  const Rect region = is_wanted ? trace(sample.recipes) : Rect::whole(sample.info.size);
  const std::optional<View> source =
      sample.fallback ? sample.fallback->view.part(region)
                      : decode(sample.file.bytes(), sample.info, region, scratch.source);
  times.decode += watch.lap();
  if (source && is_wanted) {
    chain.render(sample.recipes, *source, region, scratch,
                 {sample.outputs.data(), sample.outputs.size()});
    times.augment += watch.lap();
  }
  return source.has_value();
}

}  // namespace

Schedule::Schedule(PipelineOptions options, DecoderLimits limits, std::vector<Stream> streams,
                   std::shared_ptr<Ring> ring)
    : options_(options),
      limits_(std::move(limits)),
      most_open_(8 + 4 * static_cast<std::size_t>(options.threads)),
      ring_(std::move(ring)),
      lanes_(options.threads),
      streams_(std::move(streams)) {}

// The consumer's side.

void Schedule::submit(std::vector<SampleRequest> requests, std::size_t stream) {
  auto job = std::make_shared<Job>();
  job->stream = stream;
  job->requests = std::move(requests);
  const std::scoped_lock guard(lock_);
  if (closed_) throw std::invalid_argument("the iterator has been shut down");
  if (stream >= streams_.size()) throw std::out_of_range("no such stream");
  job->number = taken_ + window_.size();
  window_.push_back({std::move(job), nullptr});
  start_batches();
}

std::uint64_t Schedule::submitted() {
  const std::scoped_lock guard(lock_);
  return taken_ + window_.size();
}

std::size_t Schedule::pending() {
  const std::scoped_lock guard(lock_);
  return window_.size();
}

bool Schedule::wait(std::chrono::nanoseconds timeout) {
  std::unique_lock guard(lock_);
  if (window_.empty()) throw std::logic_error("no batch is under way");
  consumer_wanted_.wait_for(
      guard, timeout, [this] { return ready() || (!has_host_threads_ && !questions_.empty()); });
  return ready();
}

Batch Schedule::take() {
  std::unique_lock guard(lock_);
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
  guard.unlock();

  if (batch.error) batch.views.clear();
  for (const Batch::Images& images : batch.views) images.lease.hand_over();
  return batch;
}

void Schedule::set_stream(std::size_t stream, const Stream& state) {
  const std::scoped_lock guard(lock_);
  streams_.at(stream) = state;
  restart(stream, taken_);
}

void Schedule::close() {
  const std::scoped_lock guard(lock_);
  closed_ = true;
  window_.clear();
  started_ = started_samples_ = 0;
  questions_.clear();
  question_asked_.notify_all();
}

bool Schedule::ready() const { return started_ > 0 && window_.front().attempt->finished(); }

void Schedule::notify_if_ready() {
  if (ready()) consumer_wanted_.notify_all();
}

void Schedule::start_batches() {
  while (started_ < window_.size() &&
         (started_ < options_.depth || started_samples_ < most_open_)) {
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

// The host's side.

void Schedule::ask(const Question& question) {
  questions_.push_back(question);
  question_asked_.notify_one();
  if (!has_host_threads_) consumer_wanted_.notify_all();
}

void Schedule::ask_to_decode(Attempt& attempt, std::size_t index) {
  ask({.kind = Question::Kind::decode,
       .batch = attempt.job().number,
       .sample = index,
       .attempt = attempt.id()});
}

std::size_t Schedule::unclaimed_questions() {
  const std::scoped_lock guard(lock_);
  return questions_.size();
}

std::optional<Question> Schedule::next_question() {
  std::unique_lock guard(lock_);
  has_host_threads_ = true;
  while (true) {
    question_asked_.wait(guard, [this] { return closed_ || !questions_.empty(); });
    if (closed_) return std::nullopt;
    Question question = std::move(questions_.front());
    questions_.pop_front();
    if (find(question.batch, question.attempt) != nullptr) return question;
  }
}

void Schedule::answer_decode(const Question& question, std::unique_ptr<OwnedImage> image) {
  const std::scoped_lock guard(lock_);
  Attempt* attempt = find(question.batch, question.attempt);
  if (attempt == nullptr) return;
  Job& job = attempt->job();
  Sample& sample = attempt->sample(question.sample);
  job.verdicts[question.sample] = image ? Job::Verdict::fallback_only : Job::Verdict::undecodable;

  const bool drawn = sample.state == Sample::State::drawn;
  const Chain& chain = *job.requests[question.sample].chain;
  const bool is_as_drawn =
      image && image->view.size == sample.info.size &&
      &chain.for_channels(image->channels) == &attempt->chain_of(question.sample);
  if (drawn && !is_as_drawn) {
    restart(job.stream, job.number);
    return;
  }
  if (image) {
    sample.info.size = image->view.size;
    sample.info.channels = image->channels;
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
  const std::scoped_lock guard(lock_);
  Attempt* attempt = find(question.batch, question.attempt);
  if (attempt == nullptr) return;
  attempt->job().answers[question.query] = std::move(answer);
  attempt->query_answered();
  advance(attempt->job().stream);
}

// The lanes' side.

Work::Claim Schedule::claim(int lane) noexcept {
  lanes_[lane].attempt.reset();
  const std::scoped_lock guard(lock_);
  const Task task = find_task(lanes_[lane]);
  const auto started = window_.begin() + static_cast<std::ptrdiff_t>(started_);
  return {task, task != Task::none && std::any_of(window_.begin(), started, [](const Entry& entry) {
                  return entry.attempt->has_tasks();
                })};
}

Work::Task Schedule::find_task(Lane& lane) {
  // Only older batches count against a batch's reads, so the oldest can always go on.
  std::size_t open = 0;
  for (std::size_t i = 0; i < started_; ++i) {
    Attempt& attempt = *window_[i].attempt;
    Task task = Task::render;
    std::optional<std::size_t> index = attempt.claim_render();
    while (!index && open + attempt.open_samples() < most_open_ && attempt.has_tasks()) {
      task = Task::read;
      index = attempt.claim_read();
      if (index && !begin_read(attempt, *index)) {
        task = Task::render;
        index = attempt.claim_render();
      }
    }
    if (index) {
      lane.attempt = window_[i].attempt;
      lane.index = *index;
      return task;
    }
    open += attempt.open_samples();
  }
  return Task::none;
}

/// False if an earlier attempt has shown that there is nothing to read.
bool Schedule::begin_read(Attempt& attempt, std::size_t index) {
  const auto verdict = attempt.job().verdicts.find(index);
  if (verdict == attempt.job().verdicts.end()) {
    if (!spare_buffers_.empty()) {
      attempt.sample(index).file = std::move(spare_buffers_.back());
      spare_buffers_.pop_back();
    }
    return true;
  }
  if (verdict->second == Job::Verdict::fallback_only) {
    ask_to_decode(attempt, index);
  } else {
    attempt.sample(index).state = Sample::State::undecodable;
    advance(attempt.job().stream);
  }
  return false;
}

void Schedule::recycle(Buffer buffer) {
  if (spare_buffers_.size() < most_open_) spare_buffers_.push_back(std::move(buffer));
}

void Schedule::read(int lane) noexcept {
  Lane& self = lanes_[lane];
  Sample& sample = self.attempt->sample(self.index);
  const std::optional<ImageInfo> info =
      read_image(self.attempt->job().requests[self.index].path, limits_, sample.file, times_);
  self.readable = info.has_value();
  if (info) sample.info = *info;
}

void Schedule::draw(int lane) noexcept {
  Lane& self = lanes_[lane];
  Attempt& attempt = *self.attempt;
  const std::scoped_lock guard(lock_);
  if (find(attempt.job().number, attempt.id()) == nullptr) return;
  if (self.readable) {
    attempt.sample(self.index).state = Sample::State::open;
    advance(attempt.job().stream);
  } else {
    recycle(std::move(attempt.sample(self.index).file));
    ask_to_decode(attempt, self.index);
  }
}

void Schedule::render(int lane) noexcept {
  Lane& self = lanes_[lane];
  Attempt& attempt = *self.attempt;
  Sample& sample = attempt.sample(self.index);
  bool decoded = true;
  std::optional<Failure> failure;
  try {
    decoded = render_sample(sample, attempt.chain_of(self.index), self.scratch, times_);
  } catch (const std::exception& error) {
    failure = {Failure::Kind::system, self.index, error.what()};
  }
  const bool had_file = !sample.fallback;
  sample.fallback.reset();

  const std::scoped_lock guard(lock_);
  if (had_file) recycle(std::move(sample.file));
  if (find(attempt.job().number, attempt.id()) == nullptr) return;
  if (!decoded) {
    ask_to_decode(attempt, self.index);
    return;
  }
  if (failure) attempt.fail(std::move(*failure));
  attempt.finish_sample();
  notify_if_ready();
}

}  // namespace ringloader
