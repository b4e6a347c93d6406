// From coefficients to pixels, with the arithmetic of libjpeg's defaults: the accurate integer
// inverse transform, triangle-filtered chroma and 16-bit colour constants.
//
// The kernels exist only for x86, where they are tested.
#pragma once

#include "image/jpeg/header.h"

namespace ringloader::jpeg {

/// Samples of one component. A vector may be read or written at any of them.
struct Plane {
  static constexpr int kWidestWrite = 32;  ///< The stride is a multiple of it.
  std::uint8_t* data = nullptr;
  std::ptrdiff_t stride = 0;
  Rect rect;  ///< Which of the component's samples these are.

  [[nodiscard]] std::uint8_t* at(int row, int column) const {
    return data + (row - rect.rows.begin) * stride + (column - rect.columns.begin);
  }
};

using Planes = std::array<Plane, 3>;

/// Whether the kernels exist for this CPU.
bool has_kernels();

/// Turns the blocks of `units` units into the samples of that row of units, counted from the top of
/// the planes. False if values are so large that builds of libjpeg
/// would differ, which no picture's are.
bool transform_units(const Header& header, const std::int16_t* blocks, int units, int row,
                     const Planes& planes);

/// `out` comes from make_image and gets `region`, which starts at an even column. Chroma that is
/// subsampled has to reach one sample further on each side, where the image does.
void convert_colours(const Header& header, const Planes& planes, Rect region, View out,
                     Buffer& scratch);

}  // namespace ringloader::jpeg
