// The draw of a rectangle's area and shape, which cropping and erasing share.
#pragma once

#include <array>

#include "augment/draws.h"

namespace ringloader {

struct AreaAndShape {
  std::array<float, 2> scale{};
  std::array<float, 2> log_ratio{};  ///< As torch computes it.
  UniformRule uniform;
};

struct Sides {
  double divided;     ///< The root of the area over the ratio, rounded.
  double multiplied;  ///< Of the area times the ratio.
  bool operator==(const Sides&) const = default;
};

Sides draw_sides(double image_area, const AreaAndShape& options, Draws draws);

}  // namespace ringloader
