#include "augment/stream.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace ringloader {
namespace {

/// The leading part of torch's serialised state. std::mt19937 offers no way to set these.
struct TorchTwister {
  std::uint64_t seed;
  std::int32_t left;  // One more than the number of unused words.
  std::int32_t seeded;
  std::uint64_t next;
  std::array<std::uint64_t, 624> words;
};

TorchTwister read_twister(std::span<const std::uint8_t> state) {
  TorchTwister twister{};
  if (state.size() == Stream::kTorchStateBytes) std::memcpy(&twister, state.data(), sizeof twister);
  const auto left = static_cast<std::uint64_t>(twister.left);
  if (left < 1 || left > 624 || (left > 1 && left + twister.next != 625)) {
    throw std::invalid_argument("not a state of torch's CPU generator");
  }
  return twister;
}

}  // namespace

Stream::Stream(std::uint64_t seed) {
  auto word = static_cast<std::uint32_t>(seed);
  for (std::uint32_t i = 0; i < Twister::kWords; ++i) {
    torch_.words[i] = word;
    word = 1812433253U * (word ^ word >> 30) + i + 1;
  }
}

Stream Stream::from_torch_state(std::span<const std::uint8_t> state) {
  const TorchTwister twister = read_twister(state);
  Stream stream;
  std::ranges::transform(twister.words, stream.torch_.words.begin(),
                         [](std::uint64_t word) { return static_cast<std::uint32_t>(word); });
  stream.torch_.position = Twister::kWords + 1 - static_cast<std::size_t>(twister.left);
  return stream;
}

void Stream::store_in_torch_state(std::span<std::uint8_t> state) const {
  TorchTwister twister = read_twister(state);
  const auto left = static_cast<std::int32_t>(Twister::kWords + 1 - torch_.position);
  // A freshly seeded generator has `next` at 0, and has to compare equal if nothing was drawn.
  if (twister.left == left && std::ranges::equal(twister.words, torch_.words)) return;
  std::ranges::copy(torch_.words, twister.words.begin());
  twister.left = left;
  twister.next = torch_.position;
  std::memcpy(state.data(), &twister, sizeof twister);
}

float Stream::uniform(Bounds bounds, UniformRule rule) {
  const auto [low, high] = bounds;
  const float fraction = unit();
  const float value =
      rule.fused ? std::fma(fraction, high - low, low) : fraction * (high - low) + low;
  return rule.half_open && value == high ? low : value;
}

void Stream::permute(std::span<std::int64_t> out) {
  std::iota(out.begin(), out.end(), 0);
  // A block's places are drawn before its swaps, so that their cache misses overlap.
  std::array<std::size_t, 64> places{};
  for (std::size_t begin = 0; begin + 1 < out.size(); begin += places.size()) {
    const std::size_t count = std::min(places.size(), out.size() - 1 - begin);
    for (std::size_t i = 0; i < count; ++i) {
      places[i] = begin + i + next() % static_cast<std::uint32_t>(out.size() - begin - i);
      __builtin_prefetch(&out[places[i]]);
    }
    for (std::size_t i = 0; i < count; ++i) std::swap(out[begin + i], out[places[i]]);
  }
}

double Stream::double_unit() {
  const std::uint64_t high = next();
  return static_cast<double>((high << 32 | next()) & ((std::uint64_t{1} << 53) - 1)) * 0x1p-53;
}

double Stream::unit_as_python() {
  const std::uint64_t high = python_.next() >> 5;
  return static_cast<double>(high << 26 | python_.next() >> 6) * 0x1p-53;
}

void Stream::shuffle_as_python(std::span<std::int64_t> out) {
  std::iota(out.begin(), out.end(), 0);
  python_.shuffle_as_python(out);
}

Stream Stream::advanced_to(Position position) const {
  Stream copy = *this;
  while (copy.torch_.drawn < position.torch) copy.torch_.next();
  while (copy.python_.drawn < position.python) copy.python_.next();
  return copy;
}

}  // namespace ringloader
