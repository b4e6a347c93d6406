// The two passes of Pillow's resize. Each rounds to bytes, so their order shows in the result.
#pragma once

#include "image/view.h"
#include "image/weights.h"

namespace ringloader {

/// Each row of `out` becomes a weighted sum of rows of `in`. `out` comes from make_image.
void resample_rows(View in, const Weights& weights, View out);

/// Each column of `out` becomes a weighted sum of columns of `in`. `out` comes from make_image.
void resample_columns(View in, const Weights& weights, View out, Buffer& scratch);

/// Likewise. It asks for a few rows at a time, which then stay in the CPU's cache.
void resample_columns(const RowSource& in, int width, const Weights& weights, View out,
                      Buffer& scratch);

}  // namespace ringloader
