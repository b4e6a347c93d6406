// A mt19937 whose state can be read and set, which std::mt19937's cannot.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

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
