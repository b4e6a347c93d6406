#pragma once

#include <span>

#include "image/view.h"

namespace ringloader {

/// An odd number of each, nearly the same from either end, none negative, and with a sum of
/// about 1.
struct BlurWeights {
  std::span<const float> down;
  std::span<const float> across;
};

/// A blur that reflects at the border, with the bytes of torch's convolution where that adds up the
/// whole rectangle of weights row by row, in fused multiply-adds. Half the weights of each kind are
/// fewer than the image's pixels on that side. `out` has the image's size.
void blur(View in, BlurWeights weights, View out, Buffer& scratch);

}  // namespace ringloader
