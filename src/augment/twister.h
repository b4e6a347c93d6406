// A mt19937 whose state can be read and set, which std::mt19937's cannot.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace ringloader {

struct Twister {
  static constexpr std::size_t kWords = 624;

  std::array<std::uint32_t, kWords> words{};
  std::size_t position = kWords;  ///< Of the next word.
  std::uint64_t drawn = 0;        ///< Since construction.

  std::uint32_t next() {
    if (position == kWords) twist();
    ++drawn;
    std::uint32_t value = words[position++];
    value ^= value >> 11;
    value ^= value << 7 & 0x9D2C5680;
    value ^= value << 15 & 0xEFC60000;
    return value ^ value >> 18;
  }

  /// `random.randrange(count)`
  std::uint32_t below_as_python(std::uint32_t count) {
    std::uint32_t value = count;
    while (value >= count) value = next() >> std::countl_zero(count);
    return value;
  }

  /// `random.shuffle(items)`
  void shuffle_as_python(std::span<std::int64_t> items) {
    for (auto count = static_cast<std::uint32_t>(items.size()); count > 1; --count) {
      std::swap(items[count - 1], items[below_as_python(count)]);
    }
  }

  void twist() {
    const auto mix = [this](std::size_t at, std::size_t following, std::size_t far) {
      const std::uint32_t joined = (words[at] & 0x80000000) | (words[following] & 0x7FFFFFFF);
      words[at] = words[far] ^ joined >> 1 ^ (-(joined & 1) & 0x9908B0DF);
    };
    constexpr std::size_t kShift = 397;
    for (std::size_t i = 0; i < kWords - kShift; ++i) mix(i, i + 1, i + kShift);
    for (std::size_t i = kWords - kShift; i < kWords - 1; ++i) mix(i, i + 1, i + kShift - kWords);
    mix(kWords - 1, 0, kShift - 1);
    position = 0;
  }
};

}  // namespace ringloader
