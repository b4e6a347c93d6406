#include "api/sampler.h"

#include <numeric>

namespace ringloader::detail {

Sampler::Sampler(std::size_t dataset_size, const Options& options)
    : size_(dataset_size), options_(options), generator_(options.seed + options.rank) {}

std::size_t Sampler::share() const {
  return (size_ + options_.world_size - 1) / options_.world_size;
}

Stream Sampler::generator_before(std::uint64_t epoch) {
  // An epoch draws an int64 for the seeds. RandomSampler then shuffles twice.
  const bool shuffles = options_.shuffle && options_.world_size == 1 && size_ > 0;
  const std::uint64_t drawn = epoch * (2 + (shuffles ? 2 * (size_ - 1) : 0));
  if (generator_.position().torch > drawn) generator_ = Stream(options_.seed + options_.rank);
  return generator_.advanced_to({.torch = drawn});
}

Sampler::Draw Sampler::next_epoch() {
  generator_ = generator_before(epoch_);
  generator_.next();  // Only the lower half of a seed counts.
  const std::uint64_t base_seed = generator_.next();
  Draw draw{Indices(size_), {}};
  for (int stream = 0; stream < options_.streams; ++stream) {
    draw.streams.emplace_back(base_seed + stream);
  }

  if (!options_.shuffle) {
    std::iota(draw.order.begin(), draw.order.end(), 0);
  } else if (options_.world_size == 1) {
    generator_.permute(draw.order);
  } else {
    Stream(options_.seed + epoch_).permute(draw.order);
  }
  if (options_.world_size > 1) {  // As DistributedSampler, which pads with the first samples.
    Indices mine(share());
    for (std::size_t i = 0; i < mine.size(); ++i) {
      mine[i] = draw.order[(options_.rank + i * options_.world_size) % size_];
    }
    draw.order = std::move(mine);
  }
  ++epoch_;
  return draw;
}

}  // namespace ringloader::detail
