#include "augment/recipe.h"

#include <algorithm>

namespace ringloader {

void Recipe::add(const Step& step) {
  stages_.push_back({step, {.input_size = size_, .wanted = {}, .given = {}}});
  size_ = std::visit([&](const auto& kind) { return kind.output(size_); }, step);
}

bool Recipe::changes_nothing() const {
  return std::ranges::all_of(stages_, [](const Stage& stage) {
    const auto* resize = std::get_if<ResizeStep>(&stage.step);
    const auto* tone = std::get_if<ToneStep>(&stage.step);
    return (resize != nullptr && resize->size == stage.window.input_size) ||
           (tone != nullptr && tone->tone == Tone::hue && tone->medium.is_grey);
  });
}

bool Recipe::keeps_metadata() const {
  return std::ranges::none_of(stages_, [](const Stage& stage) {
    if (const auto* step = std::get_if<ToneStep>(&stage.step)) {
      return step->tone == Tone::brightness || step->tone == Tone::contrast ||
             (step->tone == Tone::hue && !step->medium.is_grey) ||
             (step->tone == Tone::grey && step->amount == 3);
    }
    return std::holds_alternative<PadStep>(stage.step) ||
           std::holds_alternative<BlurStep>(stage.step) ||
           std::holds_alternative<FillStep>(stage.step);
  });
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
