#include <algorithm>
#include <cmath>

#include "augment/transforms.h"
#include "image/resample.h"

namespace ringloader {
namespace {

bool rows_come_first(PassOrder order, Size from, Size to) {
  if (to.height >= from.height || order == PassOrder::never) return false;
  if (order == PassOrder::when_tall) return from.height > std::int64_t{from.width} * 100;
  return from.height - to.height > (from.width - to.width) * 2;
}

Scaling down_of(const ResizeStep& step, Size input) {
  return {input.height, step.size.height, step.resampling.filter, step.resampling.library,
          step.rows};
}

Scaling across_of(const ResizeStep& step, Size input) {
  return {input.width, step.size.width, step.resampling.filter, step.resampling.library,
          step.columns};
}

void pick_nearest(Scaling scaling, Range wanted, Range given, std::vector<int>& positions) {
  scaling.nearest_positions(wanted, positions);
  for (int& position : positions) position -= given.begin;
}

}  // namespace

Transform resize_to(Size size, Resampling resampling) {
  return [=](Draws /*draws*/, Recipe& recipe) { recipe.add(ResizeStep{size, resampling}); };
}

Transform resize_shorter_side(std::optional<int> shorter, std::optional<int> longest,
                              Resampling resampling) {
  return [=](Draws /*draws*/, Recipe& recipe) {
    const Size image = recipe.size();
    double small = std::min(image.height, image.width);
    double large = std::max(image.height, image.width);
    if (shorter) {
      large = std::trunc(*shorter * large / small);
      small = *shorter;
    }
    if (longest && (!shorter || large > *longest)) {
      small = std::trunc(*longest * small / large);
      large = *longest;
    }
    const Size size =
        image.width <= image.height ? checked_size(large, small) : checked_size(small, large);
    recipe.add(ResizeStep{size, resampling});
  };
}

Rect ResizeStep::needs(Size input, Rect wanted) const {
  return {down_of(*this, input).support(wanted.rows),
          across_of(*this, input).support(wanted.columns)};
}

bool ResizeStep::begins_across(Size input) const {
  return resampling.filter != Filter::nearest && !across_of(*this, input).changes_nothing() &&
         !rows_come_first(resampling.vertical_first, input, size);
}

View ResizeStep::apply_across(const RowSource& in, const Window& window, Scratch& scratch) const {
  scratch.weights.compute(across_of(*this, window.input_size), window.wanted.columns);
  const View out =
      make_image(scratch.source, {window.given.rows.length(), window.wanted.columns.length()});
  resample_columns(in, window.given.columns.length(), scratch.weights, out, scratch.strips);
  return out;
}

View ResizeStep::apply(View in, const Window& window, Scratch& scratch) const {
  const Scaling down = down_of(*this, window.input_size);
  const Scaling across = across_of(*this, window.input_size);
  const Rect wanted = window.wanted;

  if (resampling.filter == Filter::nearest) {
    pick_nearest(down, wanted.rows, window.given.rows, scratch.rows);
    pick_nearest(across, wanted.columns, window.given.columns, scratch.columns);
    const View out = scratch.next_image(wanted.size());
    remap(in, scratch.rows, scratch.columns, 0, out);
    return out;
  }

  const auto scale_rows = [&](View image) {
    if (down.changes_nothing()) return image;
    scratch.weights.compute(down, wanted.rows);
    const View out = scratch.next_image({wanted.rows.length(), image.size.width});
    resample_rows(image, scratch.weights, out);
    return out;
  };
  const auto scale_columns = [&](View image) {
    if (across.changes_nothing()) return image;
    scratch.weights.compute(across, wanted.columns);
    const View out = scratch.next_image({image.size.height, wanted.columns.length()});
    resample_columns(image, scratch.weights, out, scratch.strips);
    return out;
  };
  return rows_come_first(resampling.vertical_first, window.input_size, size)
             ? scale_columns(scale_rows(in))
             : scale_rows(scale_columns(in));
}

}  // namespace ringloader
