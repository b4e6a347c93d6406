#include "api/sampler.h"

#include <numeric>

#include "api/python_random.h"
#include "api/shard_order.h"

namespace ringloader::detail {
namespace {

/// As DistributedSampler, which pads with the first samples.
Indices strided_share(Indices all, std::span<const Place::Part> parts, std::size_t rank) {
  std::size_t start = 0;
  for (const auto [ranks, samples] : parts.first(parts.size() - 1)) start += ranks * samples;
  const std::size_t ranks = parts.back().world_size;
  if (ranks == 1 && start == 0) return all;
  Indices mine((all.size() - std::min(start, all.size()) + ranks - 1) / ranks);
  for (std::size_t i = 0; i < mine.size(); ++i)
    mine[i] = all[(start + rank + i * ranks) % all.size()];
  return mine;
}

}  // namespace

Sampler::Sampler(const Source& source, const Options& options)
    : source_(source), options_(options), generator_(options.seed + options.rank) {}

std::size_t Sampler::share() const {
  return (source_.size() + options_.world_size - 1) / options_.world_size;
}

Sampler::Draw Sampler::draw(const Place& place) {
  const std::size_t size = source_.size();
  const Sharding* sharding = source_.sharding();
  // An epoch draws an int64 for the seeds. On one rank, RandomSampler then shuffles twice.
  const std::uint64_t on_one_rank =
      2 + (options_.shuffle && !sharding && size > 0 ? 2 * (size - 1) : 0);
  const std::uint64_t drawn = place.epoch * (options_.world_size == 1 ? on_one_rank : 2);
  if (generator_.position().torch > drawn) generator_ = Stream(options_.seed + options_.rank);
  generator_ = generator_.advanced_to({.torch = drawn});
  const std::uint64_t high = generator_.next() & 0x7FFFFFFF;
  const std::uint64_t base_seed = (high << 32 | generator_.next()) + place.salt * 0x9E3779B1;

  Draw draw;
  for (const Stream::Position position : place.streams) {
    Stream stream(base_seed + draw.streams.size());
    stream.python() = seeded_as_python(base_seed + draw.streams.size());
    draw.streams.push_back(stream.advanced_to(position));
  }
  if (sharding != nullptr) {
    draw.order = share_of_shards(*sharding, place, options_);
  } else {
    Indices all(size);
    if (!options_.shuffle) {
      std::iota(all.begin(), all.end(), 0);
    } else if (place.parts.front().world_size > 1) {
      Stream(options_.seed + place.epoch).permute(all);
    } else if (options_.world_size == 1) {
      generator_.permute(all);
    } else {
      Stream(options_.seed).advanced_to({.torch = place.epoch * on_one_rank + 2}).permute(all);
    }
    draw.order = strided_share(std::move(all), place.parts, options_.rank);
  }
  const auto done = std::min<std::size_t>(place.parts.back().samples, draw.order.size());
  draw.order.erase(draw.order.begin(), draw.order.begin() + static_cast<std::ptrdiff_t>(done));
  return draw;
}

}  // namespace ringloader::detail
