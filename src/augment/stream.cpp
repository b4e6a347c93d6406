#include "augment/stream.h"

#include <algorithm>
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
  for (std::uint32_t i = 0; i < kWords; ++i) {
    words_[i] = word;
    word = 1812433253U * (word ^ word >> 30) + i + 1;
  }
}

Stream Stream::from_torch_state(std::span<const std::uint8_t> state) {
  const TorchTwister twister = read_twister(state);
  Stream stream;
  std::ranges::transform(twister.words, stream.words_.begin(),
                         [](std::uint64_t word) { return static_cast<std::uint32_t>(word); });
  stream.position_ = kWords + 1 - static_cast<std::size_t>(twister.left);
  return stream;
}

void Stream::store_in_torch_state(std::span<std::uint8_t> state) const {
  TorchTwister twister = read_twister(state);
  const auto left = static_cast<std::int32_t>(kWords + 1 - position_);
  // A freshly seeded generator has `next` at 0, and has to compare equal if nothing was drawn.
  if (twister.left == left && std::ranges::equal(twister.words, words_)) return;
  std::ranges::copy(words_, twister.words.begin());
  twister.left = left;
  twister.next = position_;
  std::memcpy(state.data(), &twister, sizeof twister);
}

float Stream::uniform(float low, float high, UniformRule rule) {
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

void Stream::twist() {
  const auto mix = [this](std::size_t at, std::size_t following, std::size_t far) {
    const std::uint32_t joined = (words_[at] & 0x80000000) | (words_[following] & 0x7FFFFFFF);
    words_[at] = words_[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908B0DF);
  };
  constexpr std::size_t kShift = 397;
  for (std::size_t i = 0; i < kWords - kShift; ++i) mix(i, i + 1, i + kShift);
  for (std::size_t i = kWords - kShift; i < kWords - 1; ++i) mix(i, i + 1, i + kShift - kWords);
  mix(kWords - 1, 0, kShift - 1);
  position_ = 0;
}

}  // namespace ringloader
