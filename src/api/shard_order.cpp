#include "api/shard_order.h"

#include <numeric>

#include "api/python_random.h"

namespace ringloader::detail {
namespace {

Indices counting(std::size_t count) {
  Indices numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// The numbers below `count`, as they leave a buffer of that `length`.
Indices through_a_buffer(std::size_t count, std::size_t length, Twister generator) {
  if (length < 2) return counting(count);
  Indices buffer = counting(std::min(length, count));
  Indices order;
  for (auto next = static_cast<std::int64_t>(buffer.size()); std::cmp_less(next, count); ++next) {
    order.push_back(std::exchange(buffer[generator.below_as_python(length)], next));
  }
  generator.shuffle_as_python(buffer);
  order.insert(order.end(), buffer.rbegin(), buffer.rend());
  return order;
}

}  // namespace

Indices share_of_shards(const Sharding& sharding, const Place& place, const Options& options) {
  const std::string seed = std::to_string(options.seed) + " " + std::to_string(place.epoch);
  Indices shards = counting(sharding.counts.size());
  if (Twister generator = seeded_as_python(seed); options.shuffle && sharding.shuffle_buffer > 0)
    generator.shuffle_as_python(shards);
  Indices starts(shards.size() + 1);
  std::partial_sum(sharding.counts.begin(), sharding.counts.end(), starts.begin() + 1);
  Indices left;  // As they are read.
  for (const std::int64_t shard : shards) {
    for (std::int64_t index = starts[shard]; index < starts[shard + 1]; ++index)
      left.push_back(index);
  }

  // Places in `left`. The last rank's last few go past its end.
  const auto places_of = [&](std::size_t rank, std::size_t ranks) {
    const std::size_t length = (left.size() + ranks - 1) / ranks;
    Indices places = through_a_buffer(length, options.shuffle ? sharding.shuffle_buffer : 0,
                                      seeded_as_python(seed + " " + std::to_string(rank) + " 0"));
    for (std::int64_t& at : places) at += static_cast<std::int64_t>(rank * length);
    return places;
  };
  for (const auto [ranks, samples] : std::span(place.parts).first(place.parts.size() - 1)) {
    for (std::size_t rank = 0; rank < std::min<std::size_t>(ranks, left.size()); ++rank) {
      const Indices places = places_of(rank, ranks);
      for (const std::int64_t at :
           std::span(places).first(std::min<std::size_t>(samples, places.size()))) {
        if (std::cmp_less(at, left.size())) left[at] = -1;
      }
    }
    std::erase(left, -1);
  }
  Indices mine = places_of(options.rank, options.world_size);
  for (std::int64_t& at : mine) at = left[at % left.size()];
  return mine;
}

}  // namespace ringloader::detail
