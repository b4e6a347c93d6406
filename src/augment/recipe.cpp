#include "augment/recipe.h"

namespace ringloader {

void Recipe::add(const Step& step) {
  stages_.push_back({step, {.input_size = size_, .wanted = {}, .given = {}}});
  size_ = std::visit([&](const auto& kind) { return kind.output(size_); }, step);
}

Rect Recipe::trace() {
  Rect wanted = Rect::whole(size_);
  for (std::size_t i = stages_.size(); i-- > 0;) {
    Window& window = stages_[i].window;
    window.wanted = wanted;
    window.given = wanted = std::visit(
        [&](const auto& kind) { return kind.needs(window.input_size, wanted); }, stages_[i].step);
  }
  return wanted;
}

View Recipe::render(View source, Scratch& scratch) const {
  View image = source;
  for (const Stage& stage : stages_) {
    image = std::visit([&](const auto& kind) { return kind.apply(image, stage.window, scratch); },
                       stage.step);
  }
  return image;
}

}  // namespace ringloader
