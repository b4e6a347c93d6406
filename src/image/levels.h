// Changes that map each channel's levels by a table.
#pragma once

#include <array>

#include "image/view.h"

namespace ringloader {

using Levels = std::array<std::uint8_t, 256>;
using ChannelLevels = std::array<Levels, 3>;

/// Keeps that many of the highest bits.
ChannelLevels posterizing(int bits);

/// Inverts the levels from `threshold` on.
ChannelLevels solarizing(int threshold);

/// Stretches each channel of `image` to the whole range.
ChannelLevels stretching(View image, Library library);

using Histogram = std::array<std::int64_t, 256>;

/// Of the first `channels`, which are 1 or 3.
std::array<Histogram, 3> histograms_of(View image, int channels);

/// Flattens each channel's histogram. The two libraries agree on this one.
ChannelLevels equalizing(View image);

/// `out` has the size of `in`.
void map_levels(View in, const ChannelLevels& levels, View out);

}  // namespace ringloader
