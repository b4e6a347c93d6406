// Packs floats that were made from bytes into one byte each, and back, bit for bit.
//
// A channel of such images has few distinct values. Its words are taken image by image and cut into
// runs of at most 256 values. The palettes hold, for each run: its length, its number of values,
// and those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace ringloader {

struct WordLayout {
  std::size_t images = 0;
  std::size_t channels = 0;
  std::size_t plane = 0;  ///< The words of one channel of one image.
};

/// Writes each word's code at the word's place, and returns the palettes. Returns nothing as soon
/// as those turn out too long to be worth it. Throws std::invalid_argument if sizes disagree.
std::optional<std::vector<std::uint32_t>> pack_words(std::span<const std::uint32_t> words,
                                                     WordLayout layout,
                                                     std::span<std::uint8_t> codes);

/// Throws std::invalid_argument if sizes disagree, or if the palettes are not for this layout.
void unpack_words(std::span<const std::uint8_t> codes, std::span<const std::uint32_t> palettes,
                  WordLayout layout, std::span<std::uint32_t> words);

}  // namespace ringloader
