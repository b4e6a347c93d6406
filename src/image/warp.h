// Affine and perspective maps, as Pillow's `transform` makes them and as torchvision's
// `grid_sample` does.
#pragma once

#include <array>
#include <optional>

#include "image/view.h"
#include "image/weights.h"

namespace ringloader {

/// How the pixels of a warp are made.
struct Brush {
  Filter filter = Filter::nearest;  ///< Or bilinear; for Pillow also bicubic.
  std::optional<Pixel> fill = {};   ///< Black if empty, but torch then blends the edge otherwise.
  bool grid_is_fused = false;       ///< Whether torch's matrix product has fused multiply-adds.
};

struct Warp {
  /// From the output's coordinates to the input's, in the library's own convention: two rows of
  /// three, and for a perspective two more for the divisor.
  std::array<double, 8> map{};
  bool is_perspective = false;
  Library library = Library::pillow;
  Brush brush = {};

  /// Whether Pillow would leave its usual way, at coordinates beyond 16 bits.
  [[nodiscard]] bool is_enormous(Size output) const;
};

/// `out` comes from make_image. `in` has fewer than 2^31 pixels, padding included.
void warp(View in, const Warp& warp, View out);

}  // namespace ringloader
