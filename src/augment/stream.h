// One sequence of random numbers, equal to that of torch's CPU generator. Beside it runs that of
// Python's `random`, for the few transforms that draw from there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "augment/twister.h"

namespace ringloader {

/// How `Tensor.uniform_` turns 24 random bits into a float. It depends on torch's build.
struct UniformRule {
  bool fused = true;      ///< Scaled and shifted with a single rounding.
  bool half_open = true;  ///< A result that rounds up to `high` becomes `low`.
};

using Bounds = std::array<float, 2>;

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

  std::uint32_t next() { return torch_.next(); }

  /// `torch.rand(1)`
  float unit() { return static_cast<float>(next() & 0xFFFFFF) * 0x1p-24F; }

  /// `torch.rand(1, dtype=torch.float64)`
  double double_unit();

  /// `torch.empty(1).uniform_(low, high)`
  float uniform(Bounds bounds, UniformRule rule);

  /// `torch.randint(0, count)`, for counts up to kLargestCount.
  int below(int count) { return static_cast<int>(next() % static_cast<std::uint32_t>(count)); }
  static constexpr int kLargestCount = (1 << 28) - 1;

  /// `torch.randperm(len(out))`, for lengths up to kLongestPermutation.
  void permute(std::span<std::int64_t> out);
  static constexpr std::size_t kLongestPermutation = 200'000'000;

  /// It has to be set before it is drawn from.
  Twister& python() { return python_; }

  /// `random.random()`
  double unit_as_python();

  /// `random.shuffle(list(range(len(out))))`
  void shuffle_as_python(std::span<std::int64_t> out);

  /// How many numbers have been drawn since construction.
  struct Position {
    std::uint64_t torch = 0;
    std::uint64_t python = 0;
    bool operator==(const Position&) const = default;
  };
  [[nodiscard]] Position position() const { return {torch_.drawn, python_.drawn}; }

  /// A copy that has gone on to `position`.
  [[nodiscard]] Stream advanced_to(Position position) const;

 private:
  Twister torch_;
  Twister python_;
};

}  // namespace ringloader
