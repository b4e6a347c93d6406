// Pillow's filters, blend and transposition. Each `out` comes from make_image.
#pragma once

#include <array>

#include "image/view.h"

namespace ringloader {

/// `first` at a `share` of 0, and `second` at 1. All three have one size.
void blend(View first, View second, float share, View out);

/// Swaps rows and columns.
void transpose(View in, View out);

/// One vertical pass of a box blur, whose outermost rows count in part. The edges repeat.
void box_blur_down(View in, float radius, View out, Buffer& scratch);

/// Of the box with which that many passes come closest to a Gaussian blur.
float box_radius_for(float deviation, int passes);

/// The `weights` begin with the lowest row. The border stays as it is.
void convolve(View in, const std::array<float, 9>& weights, float offset, View out);

/// The mean of each `block` of pixels. Those at the far edges may be smaller.
void reduce(View in, Size block, View out);

/// Takes each channel from the same channel of its own image.
void merge_channels(const std::array<View, 3>& in, View out);

/// A grey image of one channel.
void pick_channel(View in, int at, View out);

}  // namespace ringloader
