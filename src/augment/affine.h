// Adds rotations and affine maps to a recipe, with the arithmetic of each of torchvision's forms.
#pragma once

#include "augment/transforms.h"

namespace ringloader {

struct Affine {
  double degrees = 0;
  Point shift = {};
  double scale = 1;
  Point shear = {};  ///< In degrees.
  std::optional<Point> centre = {};
};

void add_affine(Recipe& recipe, const Affine& affine, const Style& style);

/// With `expand`, the library is Pillow.
void add_rotation(Recipe& recipe, double degrees, std::optional<Point> centre, bool expand,
                  const Style& style);

/// Throws DegenerateImage if either image is enormous.
void add_warp(Recipe& recipe, const Warp& warp, Size output);

}  // namespace ringloader
