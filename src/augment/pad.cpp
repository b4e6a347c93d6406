// Padding as numpy.pad does it: a border wider than the image reflects again and again.
#include <algorithm>

#include "augment/recipe.h"
#include "image/pixels.h"

namespace ringloader {
namespace {

struct PaddedAxis {
  int before;
  int length;
  PadMode mode;

  /// The input position that `output` shows, or -1 for the fill colour.
  [[nodiscard]] int source(int output) const {
    const int at = output - before;
    if (at >= 0 && at < length) return at;
    if (mode == PadMode::constant) return -1;
    if (mode == PadMode::edge || length == 1) return std::clamp(at, 0, length - 1);
    const int repeats_edge = mode == PadMode::symmetric ? 1 : 0;
    const int period = 2 * (length - 1 + repeats_edge);
    const int phase = (at % period + period) % period;
    return phase < length ? phase : period - repeats_edge - phase;
  }

  /// Never empty, as no image is.
  [[nodiscard]] Range support(Range wanted) const {
    Range range{length, 0};
    for (int output = wanted.begin; output < wanted.end; ++output) {
      const int at = source(output);
      if (at >= 0) range = {std::min(range.begin, at), std::max(range.end, at + 1)};
    }
    return range.length() > 0 ? range : Range{0, 1};
  }

  void positions(Range wanted, Range given, std::vector<int>& out) const {
    out.resize(wanted.length());
    for (int i = 0; i < wanted.length(); ++i) out[i] = source(wanted.begin + i) - given.begin;
  }
};

}  // namespace

Size PadStep::output(Size input) const {
  return {input.height + padding.top + padding.bottom, input.width + padding.left + padding.right};
}

Rect PadStep::needs(Size input, Rect wanted) const {
  return {PaddedAxis{padding.top, input.height, mode}.support(wanted.rows),
          PaddedAxis{padding.left, input.width, mode}.support(wanted.columns)};
}

View PadStep::apply(View in, const Window& window, Scratch& scratch) const {
  PaddedAxis{padding.top, window.input_size.height, mode}.positions(
      window.wanted.rows, window.given.rows, scratch.rows);
  PaddedAxis{padding.left, window.input_size.width, mode}.positions(
      window.wanted.columns, window.given.columns, scratch.columns);
  const View out = scratch.next_image(window.wanted.size());
  remap(in, scratch.rows, scratch.columns, fill, out);
  return out;
}

}  // namespace ringloader
