#include "augment/recipe.h"

#include <algorithm>
#include <functional>

namespace ringloader {

Buffer* Scratch::holder_of(View view) {
  const auto* const first = reinterpret_cast<const std::uint8_t*>(view.data);
  for (Buffer* buffer : {&source, &images_.front(), &images_.back()}) {
    const std::span<const std::uint8_t> bytes = buffer->bytes();
    if (!std::less()(first, bytes.data()) && std::less()(first, bytes.data() + bytes.size())) {
      return buffer;
    }
  }
  return nullptr;
}

void Recipe::add(const Step& step) {
  stages_.push_back({step, {.input_size = size_, .wanted = {}, .given = {}}});
  size_ = std::visit([&](const auto& kind) { return kind.output(size_); }, step);
}

std::size_t CachedPrefix::shared_with(const CachedPrefix& other) const {
  std::size_t shared = 0;
  while (shared < std::min(count, other.count) && steps[shared] == other.steps[shared]) ++shared;
  return shared;
}

Size CachedPrefix::output(Size input) const {
  for (const Shrinking& step : std::span(steps).first(count)) {
    input = std::visit([&](const auto& kind) { return kind.output(input); }, step);
  }
  return input;
}

CachedPrefix Recipe::prefix() const {
  CachedPrefix result;
  for (; result.count < std::min(fixed_, result.steps.size()); ++result.count) {
    const Step& step = stages_[result.count].step;
    if (const auto* crop = std::get_if<CropStep>(&step)) {
      result.steps[result.count] = *crop;
    } else if (const auto* resize = std::get_if<ResizeStep>(&step)) {
      result.steps[result.count] = *resize;
    } else if (const auto* turn = std::get_if<TurnStep>(&step)) {
      result.steps[result.count] = *turn;
    } else {
      break;
    }
  }
  return result;
}

Recipe Recipe::behind(std::size_t count) const {
  Recipe rest = *this;
  rest.stages_.erase(rest.stages_.begin(), rest.stages_.begin() + std::ptrdiff_t(count));
  rest.fixed_ = 0;
  return rest;
}

std::size_t Recipe::leading_crops() const {
  const auto is_crop = [](const Stage& stage) {
    return std::holds_alternative<CropStep>(stage.step);
  };
  return std::ranges::find_if_not(stages_, is_crop) - stages_.begin();
}

bool Recipe::begins_across() const {
  const std::size_t at = leading_crops();
  const auto* resize = at < stages_.size() ? std::get_if<ResizeStep>(&stages_[at].step) : nullptr;
  return resize != nullptr && resize->begins_across(stages_[at].window.input_size);
}

View Recipe::take_pass_across(const RowSource& source, Scratch& scratch) {
  stages_.erase(stages_.begin(), stages_.begin() + std::ptrdiff_t(leading_crops()));
  fixed_ = 0;
  Window& window = stages_.front().window;
  auto& resize = std::get<ResizeStep>(stages_.front().step);
  const View result = resize.apply_across(source, window, scratch);
  window.input_size.width = resize.size.width;
  resize.columns = {};
  return result;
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
