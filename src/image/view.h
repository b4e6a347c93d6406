// Pixels as every kernel sees them: 32 bits each, red in the lowest byte, the highest unused.
//
// A view always points into a Buffer, so a kernel may read a whole vector at any of its pixels.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "io/buffer.h"

namespace ringloader {

static_assert(std::endian::native == std::endian::little);

using Pixel = std::uint32_t;

constexpr Pixel make_pixel(std::uint8_t red, std::uint8_t green, std::uint8_t blue) {
  return Pixel{red} | Pixel{green} << 8 | Pixel{blue} << 16;
}

/// Red is 0.
constexpr int channel(Pixel pixel, int at) { return static_cast<int>(pixel >> 8 * at & 0xFF); }

/// `level` gives 0 to 255 for each channel.
template <typename Level>
[[gnu::always_inline]] constexpr Pixel by_channel(const Level& level) {
  return static_cast<Pixel>(level(0) | level(1) << 8 | level(2) << 16);
}

/// Whose arithmetic a kernel has: Pillow's, or that of torchvision's v2 on uint8 tensors.
enum class Library : std::uint8_t { pillow, torch };

struct Size {
  int height = 0;
  int width = 0;
  [[nodiscard]] std::int64_t area() const { return std::int64_t{height} * width; }
  /// How many cover it, down and across.
  [[nodiscard]] Size in_tiles_of(Size tile) const {
    return {(height - 1) / tile.height + 1, (width - 1) / tile.width + 1};
  }
  bool operator==(const Size&) const = default;
};

inline std::string to_string(Size size) {
  return "(" + std::to_string(size.height) + ", " + std::to_string(size.width) + ")";
}

/// The positions from `begin` up to, but without, `end`.
struct Range {
  int begin = 0;
  int end = 0;
  [[nodiscard]] int length() const { return end - begin; }
  [[nodiscard]] Range shifted(int by) const { return {begin + by, end + by}; }
  bool operator==(const Range&) const = default;
};

struct Rect {
  Range rows;
  Range columns;
  static Rect at(int top, int left, Size size) {
    return {{top, top + size.height}, {left, left + size.width}};
  }
  static Rect whole(Size size) { return at(0, 0, size); }
  [[nodiscard]] Size size() const { return {rows.length(), columns.length()}; }
  bool operator==(const Rect&) const = default;
};

struct View {
  Pixel* data = nullptr;
  std::ptrdiff_t stride = 0;  ///< In pixels; negative when the rows are upside down.
  Size size;

  [[nodiscard]] Pixel* row(int y) const { return data + y * stride; }
  [[nodiscard]] View part(Rect rect) const {
    return {row(rect.rows.begin) + rect.columns.begin, stride, rect.size()};
  }
  [[nodiscard]] View upside_down() const { return {row(size.height - 1), -stride, size}; }
};

/// Makes some rows of an image that is never held whole. They are valid until the next call.
using RowSource = std::function<View(Range rows)>;

/// The most pixels that a kernel handles at once.
constexpr int kVectorPixels = Buffer::kSlack / sizeof(Pixel);

constexpr std::ptrdiff_t whole_vectors(std::ptrdiff_t pixels) {
  return (pixels + kVectorPixels - 1) / kVectorPixels * kVectorPixels;
}

/// An uninitialised image in `buffer`. Its rows are padded, so a kernel may write whole vectors.
inline View make_image(Buffer& buffer, Size size) {
  const std::ptrdiff_t stride = whole_vectors(size.width);
  return {buffer.reset<Pixel>(static_cast<std::size_t>(stride * size.height)), stride, size};
}

}  // namespace ringloader
