// Kernels that move pixels or look their values up, and never mix two of them.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "image/view.h"

namespace ringloader {

/// `(value * high + value * low - mean) / deviation`, rounded to float at each step.
struct Formula {
  float high = 1;
  float low = 0;
  float mean = 0;
  float deviation = 1;
};

/// The tensor element for each value of each channel. Any chain of conversions and normalisations
/// of a byte image is such a table.
struct ValueTable {
  int channels = 3;                ///< 1 reads red alone.
  std::size_t element_size = 1;    ///< 1, 2, 4 or 8 bytes.
  std::vector<std::byte> entries;  ///< 256 elements per channel.
  /// One for each channel, or none. They give exactly the entries, and faster than looking up.
  std::vector<Formula> formulas = {};
  std::vector<std::byte> patch_values = {};  ///< For each, an element per channel.

  bool is_identity = false;  ///< Each element is the byte itself.

  /// Sets `is_identity`. Sets `formulas` if these, one for each channel, explain a table of floats
  /// bit for bit.
  void find_formulas(std::span<const float> means, std::span<const float> deviations);

  [[nodiscard]] std::size_t bytes_for(Size size) const {
    return static_cast<std::size_t>(size.area()) * channels * element_size;
  }
};

/// A part of a tensor that has one of its table's patch values, which no pixel need have.
struct Patch {
  Rect rect;
  std::size_t value = 0;
};

/// Writes `in` as a dense channels-first tensor. `out` is aligned for its elements.
void write_tensor(View in, const ValueTable& table, std::byte* out,
                  std::span<const Patch> patches = {});

/// Someone else's pixels, a byte per channel. Strides are in bytes.
struct ByteImage {
  const std::uint8_t* data = nullptr;
  std::ptrdiff_t row_stride = 0;
  std::ptrdiff_t pixel_stride = 0;
  std::ptrdiff_t channel_stride = 0;  ///< 0 for grey, which goes to all three channels.

  static ByteImage rgb(const std::uint8_t* data, std::ptrdiff_t width) {
    return {data, 3 * width, 3, 1};
  }
  /// With its first pixel at the corner of `rect`.
  [[nodiscard]] ByteImage from(Rect rect) const {
    return {data + rect.rows.begin * row_stride + rect.columns.begin * pixel_stride, row_stride,
            pixel_stride, channel_stride};
  }
};

/// Fills `out`, which comes from make_image. It reads no byte outside those pixels.
void unpack(ByteImage in, View out);

/// The reverse: dense rows of `channels` bytes a pixel, which is 3, or 1 for red alone.
void pack(View in, int channels, std::uint8_t* out, bool is_blue_first = false);

/// Both have one size.
void copy_pixels(View in, View out);

/// Flips left and right. `out` comes from make_image.
void mirror(View in, View out);

/// `out[y][x] = in[rows[y]][columns[x]]`, or `fill` where either position is negative.
void remap(View in, std::span<const int> rows, std::span<const int> columns, Pixel fill, View out);

}  // namespace ringloader
