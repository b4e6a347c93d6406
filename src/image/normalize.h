#pragma once

#include <span>

namespace ringloader {

/// `(value - mean) / deviation`, by channel, of which there are 1 or 3. Those lie one after the
/// other, or else are interleaved. `out` has room for as many values as `in`.
void normalize(std::span<const float> in, std::span<const float> means,
               std::span<const float> deviations, bool is_interleaved, float* out);

}  // namespace ringloader
