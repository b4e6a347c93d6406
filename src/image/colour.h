// Kernels that change a pixel's colour, as Pillow's do and as torchvision's do on uint8 tensors.
//
// A grey image has its level in all three channels, and so has each result. `out` has the size of
// `in`, and comes from make_image.
#pragma once

#include "image/view.h"

namespace ringloader {

void to_grey(View in, Library library, View out);

/// Over all pixels, of what `to_grey` gives.
std::int64_t sum_of_grey(View in, Library library);

// Each of these three gives its other image at a `factor` of 0, and `in` at 1.

void blend_with_level(View in, float level, double factor, Library library, View out);
void blend_with_grey(View in, double factor, Library library, View out);
/// The border stays as it is.
void blend_with_smoothed(View in, double factor, Library library, View out);

// Pillow's HSV has a byte for each part.

void to_hsv(View in, View out);
void from_hsv(View in, View out);

/// `turns` is between -0.5 and 0.5.
void turn_hue(View in, double turns, Library library, View out);

}  // namespace ringloader
