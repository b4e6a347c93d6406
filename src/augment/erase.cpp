#include <algorithm>

#include "augment/transforms.h"

namespace ringloader {

Transform erasing(const AreaAndShape& options, std::variant<Pixel, std::size_t> value) {
  return [=](Draws draws, Recipe& recipe) {
    const Size image = recipe.size();
    constexpr int kAttempts = 10;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const auto [width, height] = draw_sides(static_cast<double>(image.area()), options, draws);
      if (!(height < image.height && width < image.width)) continue;
      const Size size{static_cast<int>(height), static_cast<int>(width)};
      const int top = draws.stream.below(image.height - size.height + 1);
      const Rect rect = Rect::at(top, draws.stream.below(image.width - size.width + 1), size);
      if (const auto* colour = std::get_if<Pixel>(&value))
        return recipe.add(FillStep{rect, *colour});
      return recipe.add(Patch{rect, std::get<std::size_t>(value)});
    }
  };
}

View FillStep::apply(View in, const Window& window, Scratch& scratch) const {
  const View out = scratch.next_image(in.size);
  for (int y = 0; y < in.size.height; ++y) std::copy_n(in.row(y), in.size.width, out.row(y));
  for (int y = rect.rows.begin; y < rect.rows.end; ++y) {
    std::fill_n(out.row(y) + rect.columns.begin, rect.columns.length(), colour);
  }
  return out.part(window.wanted);
}

}  // namespace ringloader
