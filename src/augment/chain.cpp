#include "augment/chain.h"

#include <algorithm>

namespace ringloader {

Recipes Chain::draw(Size source, Draws draws, int orientation) const {
  Recipes recipes;
  for (std::size_t view = 0; view < tables.size(); ++view) {
    Recipe& recipe = recipes.emplace_back(checked_size(source.height, source.width));
    if (orientation != 1) recipe.add(TurnStep{orientation});
    recipe.end_transform(false);
  }
  for (const Link& link : links) {
    const Stream::Position start = draws.stream.position();
    Recipe& recipe = recipes[link.views.front()];
    link.transform(draws, recipe);
    recipe.end_transform(draws.stream.position() != start);
    for (const std::size_t view : std::span(link.views).subspan(1)) recipes[view] = recipe;
  }
  return recipes;
}

Recipes Chain::draw(Size source, Stream& stream, const TorchMath& torch_math,
                    const Stream& earlier) const {
  const Stream::Position start = stream.position();
  for (Answers answers;;) {
    try {
      return draw(source, {stream, answers});
    } catch (const NeedsAnswer& need) {
      answers[need.query] = torch_math(need.query);
      stream = earlier.advanced_to(start);
    }
  }
}

void Chain::render(const Recipes& recipes, View source, Rect region, Scratch& scratch,
                   std::span<std::byte* const> outputs) const {
  for (std::size_t view = 0; view < recipes.size(); ++view) {
    const Rect own = recipes[view].region();
    const View part = source.part(
        {own.rows.shifted(-region.rows.begin), own.columns.shifted(-region.columns.begin)});
    write_tensor(recipes[view].render(part, scratch), tables[view], outputs[view],
                 recipes[view].patches());
  }
}

Rect trace(Recipes& recipes) {
  const auto both = [](Range one, Range other) {
    return Range{std::min(one.begin, other.begin), std::max(one.end, other.end)};
  };
  Rect all = recipes.front().trace();
  for (std::size_t view = 1; view < recipes.size(); ++view) {
    const Rect own = recipes[view].trace();
    all = {both(all.rows, own.rows), both(all.columns, own.columns)};
  }
  return all;
}

}  // namespace ringloader
