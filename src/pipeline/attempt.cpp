#include "pipeline/attempt.h"

#include <algorithm>
#include <new>

namespace ringloader {

Attempt::Attempt(std::shared_ptr<Job> job, std::uint64_t id, bool skip_errors)
    : job_(std::move(job)),
      id_(id),
      skip_errors_(skip_errors),
      samples_(job_->requests.size()),
      end_(samples_.size()) {
  for (const SampleRequest& request : job_->requests) {
    if (request.download) request.download->renew();
  }
}

std::size_t Attempt::claim_render() {
  const std::size_t index = renderable_.front();
  renderable_.pop_front();
  return index;
}

std::size_t Attempt::open_samples() const { return std::min(next_read_, end_) - finished_; }

std::optional<Question> Attempt::draw(const Stream& before, Ring& ring) {
  if (!batch_begun_) batch_.stream_before = batch_.stream_after = before;
  batch_begun_ = true;
  std::optional<Question> question;
  while (!waits_for_answer_ && next_draw_ < end_ &&
         samples_[next_draw_].state != Sample::State::unread) {
    if (!draw_sample(next_draw_, ring, question)) return question;
    ++next_draw_;
  }
  if (next_draw_ == samples_.size() && ragged_ && !batch_.error) batch_.error = ragged_;
  return std::nullopt;
}

bool Attempt::draw_sample(std::size_t index, Ring& ring, std::optional<Question>& question) {
  Sample& sample = samples_[index];
  if (sample.state == Sample::State::undecodable) {
    reject({Failure::Kind::undecodable, index, {}});
    ++finished_;
    return true;
  }
  const Stream::Position drawn = batch_.stream_after.position();
  try {
    sample.recipes = chain_of(index).draw(
        sample.image.info.size, {batch_.stream_after, job_->answers}, sample.image.orientation);
    place(index, ring);
  } catch (const NeedsAnswer& need) {
    batch_.stream_after = batch_.stream_before.advanced_to(drawn);
    waits_for_answer_ = true;
    question = {.kind = Question::Kind::query,
                .batch = job_->number,
                .sample = index,
                .query = need.query,
                .attempt = id_};
    return false;
  } catch (const UnsuitableImage& error) {
    if (skip_errors_) batch_.stream_after = batch_.stream_before.advanced_to(drawn);
    reject({Failure::Kind::unsuitable, index, error.what()});
  } catch (const DegenerateImage& error) {
    reject({Failure::Kind::degenerate, index, error.what()});
  } catch (const std::exception& error) {
    reject({Failure::Kind::system, index, error.what()});
  }
  // A rejected sample is decoded too: had that failed, stock would not have drawn for it.
  sample.state = Sample::State::drawn;
  renderable_.push_back(index);
  return true;
}

void Attempt::place(std::size_t index, Ring& ring) {
  Sample& sample = samples_[index];
  const std::vector<ValueTable>& tables = chain_of(index).tables;
  for (std::size_t view = 0; view < tables.size(); ++view) {
    const Size size = sample.recipes[view].size();
    if (view == batch_.views.size()) {
      const std::size_t bytes = tables[view].bytes_for(size);
      std::size_t total = 0;
      if (__builtin_mul_overflow(bytes, samples_.size() - index, &total)) throw std::bad_alloc();
      batch_.views.push_back({ring.acquire(total), size});
    }
    if (const Size first = batch_.views[view].size; size != first && !ragged_) {
      ragged_ = {Failure::Kind::ragged, index,
                 "stack expects each tensor to be equal size, but this image comes out at " +
                     to_string(size) + " and the batch's first at " + to_string(first)};
    }
  }
  if (ragged_) return;
  for (std::size_t view = 0; view < tables.size(); ++view) {
    const auto& [lease, size] = batch_.views[view];
    sample.outputs.push_back(lease.bytes().data() + tables[view].bytes_for(size) * batch_.count);
  }
  ++batch_.count;
}

void Attempt::reject(Failure failure) {
  const bool bad_file =
      failure.kind == Failure::Kind::undecodable || failure.kind == Failure::Kind::unsuitable;
  if (skip_errors_ && bad_file) {
    batch_.skipped.push_back(std::move(failure));
  } else {
    end_ = failure.sample + 1;
    fail(std::move(failure));
  }
}

void Attempt::fail(Failure failure) {
  if (!batch_.error || failure.sample < batch_.error->sample) batch_.error = std::move(failure);
}

void Attempt::finish_sample() { ++finished_; }

}  // namespace ringloader
