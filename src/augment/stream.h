// One sequence of random numbers, equal to that of torch's CPU generator (a mt19937).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ringloader {

/// How `Tensor.uniform_` turns 24 random bits into a float. It depends on torch's build.
struct UniformRule {
  bool fused = true;      ///< Scaled and shifted with a single rounding.
  bool half_open = true;  ///< A result that rounds up to `high` becomes `low`.
};

class Stream {
 public:
  /// As after `torch.manual_seed(seed)`.
  explicit Stream(std::uint64_t seed = 0);

  /// The size of what `torch.get_rng_state()` returns.
  static constexpr std::size_t kTorchStateBytes = 5056;

  /// Throws std::invalid_argument if `state` is not a state of torch's CPU generator.
  static Stream from_torch_state(std::span<const std::uint8_t> state);

  /// Overwrites the twister's part of `state`, and leaves the seed and the cached normals.
  void store_in_torch_state(std::span<std::uint8_t> state) const;

  std::uint32_t next();

  /// `torch.rand(1)`
  float unit() { return static_cast<float>(next() & 0xFFFFFF) * 0x1p-24F; }

  /// `torch.empty(1).uniform_(low, high)`
  float uniform(float low, float high, UniformRule rule);

  /// `torch.randint(0, count)`, for counts up to kLargestCount.
  int below(int count) { return static_cast<int>(next() % static_cast<std::uint32_t>(count)); }
  static constexpr int kLargestCount = (1 << 28) - 1;

  /// `torch.randperm(len(out))`, for lengths up to kLongestPermutation.
  void permute(std::span<std::int64_t> out);
  static constexpr std::size_t kLongestPermutation = 200'000'000;

  /// How many numbers have been drawn since construction.
  [[nodiscard]] std::uint64_t drawn() const { return drawn_; }

  /// A copy that has gone on until `drawn()` is `count`.
  [[nodiscard]] Stream advanced_to(std::uint64_t count) const {
    Stream copy = *this;
    while (copy.drawn_ < count) copy.next();
    return copy;
  }

 private:
  static constexpr std::size_t kWords = 624;
  void twist();

  std::array<std::uint32_t, kWords> words_{};
  std::size_t position_ = kWords;
  std::uint64_t drawn_ = 0;
};

inline std::uint32_t Stream::next() {
  if (position_ == kWords) twist();
  ++drawn_;
  std::uint32_t value = words_[position_++];
  value ^= value >> 11;
  value ^= value << 7 & 0x9D2C5680;
  value ^= value << 15 & 0xEFC60000;
  return value ^ value >> 18;
}

}  // namespace ringloader
