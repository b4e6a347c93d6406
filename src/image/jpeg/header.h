// What the segments outside the scans say, for the files that we decode ourselves.
#pragma once

#include <vector>

#include "image/jpeg/code.h"

namespace ringloader::jpeg {

/// Where the coefficient that comes `i`th in the file is kept. The rows are in order. Within one,
/// the columns that the inverse transform multiplies together are neighbours.
constexpr std::array<std::uint8_t, kBlock> kPlaces = [] {
  constexpr std::array<int, 8> kColumns{0, 4, 2, 5, 1, 6, 3, 7};
  std::array<std::uint8_t, kBlock> places{};
  std::size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 == 1 ? step : diagonal - step;
      const int column = diagonal - row;
      if (row < 8 && column < 8) places[next++] = 8 * row + kColumns[column];
    }
  }
  return places;
}();

using Quantiser = std::array<std::int16_t, kBlock>;  ///< Ordered by kPlaces.

constexpr int kMostUnitBlocks = 10;

/// One scan of a progressive file. It holds some bits of some coefficients.
struct Pass {
  int count = 0;  ///< Of its components. Only DC coefficients come with several.
  std::array<int, 3> components{};
  std::array<Code, 3> codes;
  Range band;     ///< The coefficients, in the file's order.
  int shift = 0;  ///< How many low bits are still to come.
  bool refines = false;
  Bytes data;
};

/// A unit is what JPEG calls an MCU: the luma blocks of one area, then those of Cb and those of Cr.
struct Header {
  Size size;
  int components = 0;    ///< 1 or 3.
  Size sampling;         ///< A unit's luma blocks. Their width is 1, 2 or 4.
  Size chroma_sampling;  ///< Those of Cb, or of Cr. It divides `sampling`.
  alignas(16) std::array<Quantiser, 3> quantisers{};

  Bytes scan;  ///< From the first one up to the end of the file.

  // Of a baseline file:
  std::array<Codes, 2> codes;        ///< Luma, chroma.
  std::size_t restart_interval = 0;  ///< The units between two restart markers. 0 without any.

  std::vector<Pass> passes;  ///< Of a progressive file. Together they hold every bit once.

  [[nodiscard]] Size sampling_of(int component) const {
    return component == 0 ? sampling : chroma_sampling;
  }
  [[nodiscard]] int luma_blocks() const { return static_cast<int>(sampling.area()); }
  [[nodiscard]] int chroma_blocks() const { return static_cast<int>(chroma_sampling.area()); }
  /// Within a unit.
  [[nodiscard]] int first_block_of(int component) const {
    return component == 0 ? 0 : luma_blocks() + (component - 1) * chroma_blocks();
  }
  [[nodiscard]] int unit_blocks() const { return first_block_of(components); }
  [[nodiscard]] Size unit_pixels() const { return {8 * sampling.height, 8 * sampling.width}; }
  [[nodiscard]] Size units() const { return size.in_tiles_of(unit_pixels()); }
  /// The pixels that one chroma sample stands for.
  [[nodiscard]] Size subsampling() const { return sampling.in_tiles_of(chroma_sampling); }
  [[nodiscard]] Size chroma_size() const { return size.in_tiles_of(subsampling()); }
};

/// False, with `header` spoilt, unless the file is of our decoder's kind and libjpeg finds no
/// fault.
bool parse_header(Bytes file, Header& header);

}  // namespace ringloader::jpeg
