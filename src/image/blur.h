#pragma once

#include "image/view.h"

namespace ringloader {

/// A Gaussian blur that reflects at the border, as torchvision's. That one sums the whole square in
/// floats, and this one a column and then a row, so a sum that is very near a half may round the
/// other way. `radius` is less than the image's size. `out` has that size.
void blur(View in, Size radius, float sigma, View out, Buffer& scratch);

}  // namespace ringloader
