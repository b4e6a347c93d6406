#include "pipeline/schedule.h"

#include <algorithm>
#include <stdexcept>

namespace ringloader {
namespace {

/// False if the native decoders decline the file after all.
bool render_sample(Sample& sample, const std::string& path, const Chain& chain,
                   const ImageReader& reader, Workspace& workspace, StageTimes& times) {
  Stopwatch watch;
  const bool is_wanted = !sample.outputs.empty();
  if (!is_wanted) sample.recipes.assign(1, Recipe(sample.image.info.size));
  std::optional<SourcePixels> source;
  if (sample.fallback) {
    const Rect region = trace(sample.recipes);
    source = {sample.fallback->view.part(region), region};
  } else {
    source = reader.pixels(path, sample.image, sample.recipes, workspace);
  }
  times.decode += watch.lap();
  if (source && is_wanted) {
    chain.render(sample.recipes, source->view, source->region, workspace.scratch,
                 {sample.outputs.data(), sample.outputs.size()});
    times.augment += watch.lap();
  }
  return source.has_value();
}

}  // namespace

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

Schedule::Schedule(PipelineOptions options, ImageReader reader, std::vector<Stream> streams,
                   std::shared_ptr<Ring> ring)
    : options_(options),
      ring_(std::move(ring)),
      read_ahead_(options.threads),
      lanes_(options.threads + read_ahead_.readers()),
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
  consumer_wanted_.wait_for(
      guard, timeout, [this] { return ready() || (!has_host_threads_ && !questions_.empty()); });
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

// The host's side.

void Schedule::ask(const Question& question) {
  questions_.push_back(question);
  question_asked_.notify_one();
  if (!has_host_threads_) wakes_consumer_ = true;
}

void Schedule::ask_to_decode(Attempt& attempt, std::size_t index) {
  ask({.kind = Question::Kind::decode,
       .batch = attempt.job().number,
       .sample = index,
       .attempt = attempt.id()});
}

std::size_t Schedule::unclaimed_questions() {
  const Locked guard(*this);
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
  const Locked guard(*this);
  Attempt* attempt = find(question.batch, question.attempt);
  if (attempt == nullptr) return;
  Job& job = attempt->job();
  Sample& sample = attempt->sample(question.sample);
  job.verdicts[question.sample] = image ? Job::Verdict::fallback_only : Job::Verdict::undecodable;

  const bool drawn = sample.state == Sample::State::drawn;
  const Chain& chain = *job.requests[question.sample].chain;
  const bool is_as_drawn =
      image && image->view.size == sample.image.info.size &&
      &chain.for_channels(image->channels) == &attempt->chain_of(question.sample);
  if (drawn && !is_as_drawn) {
    restart(job.stream, job.number);
    return;
  }
  if (image) {
    sample.image.info.size = image->view.size;
    sample.image.info.channels = image->channels;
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

// The lanes' side.

Work::Claim Schedule::claim(int number) noexcept {
  Lane& lane = lanes_[number];
  const bool is_reader = number >= options_.threads;
  lane.attempt.reset();
  const Locked guard(*this);
  Task task = Task::none;
  while (true) {
    const Openings found = openings();
    task = task_for(is_reader, found);
    if (task == Task::none) break;
    const std::shared_ptr<Attempt> attempt = *(task == Task::read ? found.read : found.render);
    lane.index = task == Task::read ? attempt->claim_read() : attempt->claim_render();
    if (task == Task::render || begin_read(*attempt, lane.index)) {
      lane.attempt = attempt;
      break;
    }
  }
  const Openings left = openings();
  return {task, task_for(false, left) != Task::none, task_for(true, left) != Task::none};
}

Schedule::Openings Schedule::openings() const {
  Openings found;
  // Only older batches count against a batch's reads, so the oldest can always go on.
  std::size_t open = 0;
  const std::size_t most = most_open();
  for (std::size_t i = 0; i < started_ && (!found.render || (!found.read && open < most)); ++i) {
    const std::shared_ptr<Attempt>& attempt = window_[i].attempt;
    open += attempt->open_samples();
    if (!found.render && attempt->has_renders()) found.render = &attempt;
    if (!found.read && open < most && attempt->has_reads()) {
      found.read = &attempt;
      found.read_comes_first = found.render == nullptr;
    }
  }
  return found;
}

Work::Task Schedule::task_for(bool is_reader, const Openings& found) const {
  const bool reads_ahead = read_ahead_.is_on();
  if (is_reader) return reads_ahead && found.read ? Task::read : Task::none;
  if (found.render && (reads_ahead || !found.read_comes_first)) return Task::render;
  // With no read under way it takes one anyway, so that nothing depends on a reader's thread.
  return found.read && (!reads_ahead || reading_ == 0) ? Task::read : Task::none;
}

/// False if an earlier attempt has shown that there is nothing to read.
bool Schedule::begin_read(Attempt& attempt, std::size_t index) {
  const auto verdict = attempt.job().verdicts.find(index);
  if (verdict == attempt.job().verdicts.end()) {
    if (!spare_buffers_.empty()) {
      attempt.sample(index).image.file = std::move(spare_buffers_.back());
      spare_buffers_.pop_back();
    }
    ++reading_;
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
  if (spare_buffers_.size() < most_open()) spare_buffers_.push_back(std::move(buffer));
  if (spare_buffers_.size() > most_open()) spare_buffers_.pop_back();
}

void Schedule::read(int lane) noexcept {
  Lane& self = lanes_[lane];
  Sample& sample = self.attempt->sample(self.index);
  const Job& job = self.attempt->job();
  StageTimes times;
  const WaitWatch watch;
  self.readable = job.reader->open(job.requests[self.index].path, sample.image, times);
  self.has_waited = watch.has_waited();
  // The readers' waits overlap, so they count as far as they could hold the workers up.
  const int waiters = lane < options_.threads ? options_.threads : read_ahead_.readers();
  times_.read += times.read * options_.threads / waiters;
  times_.decode += times.decode;
}

void Schedule::draw(int lane) noexcept {
  Lane& self = lanes_[lane];
  Attempt& attempt = *self.attempt;
  const Locked guard(*this);
  --reading_;
  read_ahead_.note_read(self.has_waited, attempt.sample(self.index).image.file.bytes().size());
  if (read_ahead_.is_on()) start_batches();
  if (find(attempt.job().number, attempt.id()) == nullptr) return;
  if (self.readable) {
    attempt.sample(self.index).state = Sample::State::open;
    advance(attempt.job().stream);
  } else {
    recycle(std::move(attempt.sample(self.index).image.file));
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
    decoded =
        render_sample(sample, attempt.job().requests[self.index].path, attempt.chain_of(self.index),
                      *attempt.job().reader, self.workspace, times_);
  } catch (const std::exception& error) {
    failure = {Failure::Kind::system, self.index, error.what()};
  }
  const bool had_file = !sample.fallback;
  sample.fallback.reset();

  const Locked guard(*this);
  if (had_file) recycle(std::move(sample.image.file));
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
