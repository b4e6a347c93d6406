// Pillow's operations on deferred images, with its pixels. A grey image has three equal channels.
//
// Each throws std::invalid_argument for what it leaves to Pillow.
#pragma once

#include "deferred/deferred_image.h"
#include "image/levels.h"

namespace ringloader::deferred {

Deferred of_pixels(Rendered pixels);
Deferred filled(Size size, Pixel colour);
Deferred after(const Deferred& image, const Step& step);

/// What lies past the edge is black.
Deferred cropped(const Deferred& image, Rect rect);

/// `box` is the part that is resized: left, top, right and bottom.
Deferred resized(const Deferred& image, Size size, Resampling resampling, std::array<float, 4> box);
Deferred reduced(const Deferred& image, Size block, Rect part);
Deferred transposed(const Deferred& image);
Deferred warped(const Deferred& image, Size size, const Warp& warp);

/// With its corner at that row and column, where it may stick out.
Deferred pasted(const Deferred& ground, const Deferred& image, int top, int left);
Deferred blended(const Deferred& first, const Deferred& second, float share);
Deferred merged(const std::array<Deferred, 3>& channels);
Deferred channel_of(const Deferred& image, int at);

Deferred looked_up(const Deferred& image, const ChannelLevels& levels);
Deferred as_hsv(const Deferred& image);
Deferred as_rgb(const Deferred& hsv);
Deferred box_blurred(const Deferred& image, float across, float down, int passes);
Deferred convolved(const Deferred& image, const std::array<float, 9>& weights, float offset);

}  // namespace ringloader::deferred
