#include "augment/recipe.h"
#include "image/filters.h"

namespace ringloader {

// The moves, in their order: upside down, mirrored, transposed (5 to 8), upside down (7 and 8).

bool TurnStep::turns_upside_down() const {
  return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}
bool TurnStep::mirrors() const { return orientation == 2 || orientation == 3; }

Size TurnStep::output(Size input) const {
  return orientation > 4 ? Size{input.width, input.height} : input;
}

Rect TurnStep::needs(Size input, Rect wanted) const {
  if (orientation > 6) wanted = FlipStep{Axis::vertical}.needs(output(input), wanted);
  if (orientation > 4) wanted = {wanted.columns, wanted.rows};
  if (mirrors()) wanted = FlipStep{Axis::horizontal}.needs(input, wanted);
  return turns_upside_down() ? FlipStep{Axis::vertical}.needs(input, wanted) : wanted;
}

View TurnStep::apply(View in, const Window& window, Scratch& scratch) const {
  if (turns_upside_down()) in = in.upside_down();
  if (mirrors()) return FlipStep{Axis::horizontal}.apply(in, window, scratch);
  if (orientation <= 4) return in;
  const View out = scratch.next_image(output(in.size));
  transpose(in, out);
  return orientation > 6 ? out.upside_down() : out;
}

}  // namespace ringloader
