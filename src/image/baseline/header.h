// What the segments before the scan say, for the files that we decode ourselves.
#pragma once

#include "image/baseline/code.h"

namespace ringloader::baseline {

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

/// A unit is what JPEG calls an MCU: the luma blocks of one area, then a block of Cb and one of Cr.
struct Header {
  Size size;
  int components = 0;  ///< 1 or 3.
  Size sampling;       ///< A unit's luma blocks: 1 by 1, 1 by 2 or 2 by 2.
  alignas(16) std::array<Quantiser, 3> quantisers{};
  std::array<Codes, 2> codes;  ///< Luma, chroma.
  Bytes scan;                  ///< Up to the end of the file.

  [[nodiscard]] int luma_blocks() const { return sampling.height * sampling.width; }
  [[nodiscard]] int unit_blocks() const { return luma_blocks() + components - 1; }
  [[nodiscard]] int component_of(int block) const { return std::max(block - luma_blocks() + 1, 0); }
  [[nodiscard]] Size unit_pixels() const { return {8 * sampling.height, 8 * sampling.width}; }
  [[nodiscard]] Size units() const {
    const Size unit = unit_pixels();
    return {(size.height - 1) / unit.height + 1, (size.width - 1) / unit.width + 1};
  }
  [[nodiscard]] Size chroma_size() const {
    return {(size.height - 1) / sampling.height + 1, (size.width - 1) / sampling.width + 1};
  }
};

/// False, with `header` spoilt, unless the file is plain baseline and libjpeg finds no fault.
bool parse_header(Bytes file, Header& header);

}  // namespace ringloader::baseline
