#include "augment/transforms.h"

namespace ringloader {

Transform random_flip(Axis axis, float probability) {
  return [=](Draws draws, Recipe& recipe) {
    if (draws.stream.unit() < probability) recipe.add(FlipStep{axis});
  };
}

Rect FlipStep::needs(Size input, Rect wanted) const {
  const auto opposite = [](Range range, int length) {
    return Range{length - range.end, length - range.begin};
  };
  if (axis == Axis::vertical) return {opposite(wanted.rows, input.height), wanted.columns};
  return {wanted.rows, opposite(wanted.columns, input.width)};
}

View FlipStep::apply(View in, const Window& /*window*/, Scratch& scratch) const {
  if (axis == Axis::vertical) return in.upside_down();
  const View out = scratch.next_image(in.size);
  mirror(in, out);
  return out;
}

}  // namespace ringloader
