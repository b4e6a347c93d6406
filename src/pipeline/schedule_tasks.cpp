// The schedule as its task slots see it: which task comes next, and the tasks themselves.
#include "pipeline/schedule.h"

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

/// False without the memory for it. The original stays, for another attempt.
bool copy_to(Buffer& file, Bytes contents) noexcept {
  try {
    std::ranges::copy(contents, file.reset(contents.size()));
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace

Work::Claim Schedule::claim(int number) noexcept {
  TaskSlot& task_slot = task_slots_[number];
  const bool is_reader = number >= options_.threads;
  task_slot.attempt.reset();
  const Locked guard(*this);
  Task task = Task::none;
  while (true) {
    const Openings found = openings();
    task = task_for(is_reader, found);
    if (task == Task::none) break;
    const std::shared_ptr<Attempt> attempt = *(task == Task::read ? found.read : found.render);
    task_slot.index = task == Task::read ? attempt->claim_read() : attempt->claim_render();
    if (task == Task::render || begin_read(*attempt, task_slot.index)) {
      task_slot.attempt = attempt;
      break;
    }
  }
  const Openings left = openings();
  if (!is_reader) times_.read += starvation_.note(number, task == Task::none, left.awaits_download);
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
      found.read = attempt->can_read(wake_) ? &attempt : nullptr;
      found.read_comes_first = found.render == nullptr;
      found.awaits_download |= found.read == nullptr;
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

/// False if a download or an earlier attempt has shown that there is nothing to read.
bool Schedule::begin_read(Attempt& attempt, std::size_t index) {
  const auto verdict = attempt.job().verdicts.find(index);
  const bool is_new = verdict == attempt.job().verdicts.end();
  Buffer& file = attempt.sample(index).image.file;
  std::optional<net::Problem> problem;
  if (const std::shared_ptr<net::Download>& download = attempt.job().requests[index].download) {
    net::Response response = download->take();
    file = std::move(response.body);
    problem = std::move(response.problem);
  } else if (is_new && !spare_buffers_.empty()) {
    file = std::move(spare_buffers_.back());
    spare_buffers_.pop_back();
  }
  if (is_new && !problem) {
    ++reading_;
    return true;
  }
  if (is_new || verdict->second == Job::Verdict::fallback_only) {
    ask_to_decode(attempt, index, std::move(problem));
  } else {
    attempt.sample(index).state = Sample::State::undecodable;
    advance(attempt.job().stream);
  }
  return false;
}

void Schedule::recycle(Buffer buffer) {
  if (buffer.bytes().data() == nullptr) return;
  if (spare_buffers_.size() < most_open()) spare_buffers_.push_back(std::move(buffer));
  if (spare_buffers_.size() > most_open()) spare_buffers_.pop_back();
}

void Schedule::read(int task_slot) noexcept {
  TaskSlot& self = task_slots_[task_slot];
  Sample& sample = self.attempt->sample(self.index);
  const Job& job = self.attempt->job();
  StageTimes times;
  if (const SampleRequest& request = job.requests[self.index];
      request.download || request.contents) {
    self.readable = (request.download || copy_to(sample.image.file, request.contents->bytes())) &&
                    job.reader->open_given(sample.image, times);
    self.has_waited = false;
  } else {
    const WaitWatch watch;
    self.readable = job.reader->open(request.path, sample.image, times);
    self.has_waited = watch.has_waited();
  }
  // The readers' waits overlap, so they count as far as they could hold the workers up.
  const int waiters = task_slot < options_.threads ? options_.threads : read_ahead_.readers();
  times_.read += times.read * options_.threads / waiters;
  times_.decode += times.decode;
}

void Schedule::draw(int task_slot) noexcept {
  TaskSlot& self = task_slots_[task_slot];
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
    ask_to_decode(attempt, self.index);
  }
}

void Schedule::render(int task_slot) noexcept {
  TaskSlot& self = task_slots_[task_slot];
  Attempt& attempt = *self.attempt;
  Sample& sample = attempt.sample(self.index);
  const SampleRequest& request = attempt.job().requests[self.index];
  thread_local Workspace workspace;
  bool decoded = true;
  std::optional<Failure> failure;
  try {
    decoded = render_sample(sample, request.path, attempt.chain_of(self.index),
                            *attempt.job().reader, workspace, times_);
  } catch (const DegenerateImage& error) {
    failure = {Failure::Kind::degenerate, self.index, error.what()};
  } catch (const std::exception& error) {
    failure = {Failure::Kind::system, self.index, error.what()};
  }
  sample.fallback.reset();
  if (decoded && request.download) sample.image.file = Buffer();

  const Locked guard(*this);
  if (decoded) recycle(std::move(sample.image.file));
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
