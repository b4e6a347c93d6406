#include <cmath>

#include "augment/transforms.h"
#include "image/colour.h"
#include "image/levels.h"

namespace ringloader {
namespace {

bool looks_around(Tone tone) {
  return tone == Tone::contrast || tone == Tone::sharpness || tone == Tone::autocontrast ||
         tone == Tone::equalize;
}

float mean_grey(View image, Medium medium) {
  // Pillow's weights add up to one, so they leave a grey level as it is. torch's do not.
  const auto sum =
      static_cast<double>(sum_of_grey(image, medium.is_grey ? Library::pillow : medium.library));
  const auto count = static_cast<double>(image.size.area());
  if (medium.library == Library::torch) return static_cast<float>(sum) / static_cast<float>(count);
  return static_cast<float>(std::floor(sum / count + 0.5));
}

void change(View in, const ToneStep& step, View out) {
  const Library library = step.medium.library;
  switch (step.tone) {
    case Tone::brightness:
      return blend_with_level(in, 0, step.amount, library, out);
    case Tone::contrast:
      return blend_with_level(in, mean_grey(in, step.medium), step.amount, library, out);
    case Tone::saturation:
      return blend_with_grey(in, step.amount, library, out);
    case Tone::hue:
      return turn_hue(in, step.amount, library, out);
    case Tone::sharpness:
      return blend_with_smoothed(in, step.amount, library, out);
    case Tone::grey:
      return to_grey(in, library, out);
    case Tone::posterize:
      return map_levels(in, posterizing(static_cast<int>(step.amount)), out);
    case Tone::solarize:
      return map_levels(in, solarizing(static_cast<int>(step.amount)), out);
    case Tone::autocontrast:
      return map_levels(in, stretching(in, library), out);
    case Tone::equalize:
      return map_levels(in, equalizing(in), out);
  }
}

}  // namespace

Rect ToneStep::needs(Size input, Rect wanted) const {
  return looks_around(tone) ? Rect::whole(input) : wanted;
}

View ToneStep::apply(View in, const Window& window, Scratch& scratch) const {
  if (medium.is_grey && (tone == Tone::saturation || tone == Tone::hue || tone == Tone::grey))
    return in;
  const View out = scratch.next_image(in.size);
  change(in, *this, out);
  return looks_around(tone) ? out.part(window.wanted) : out;
}

void add_tone(Recipe& recipe, const ToneStep& step) {
  if (step.tone == Tone::contrast && step.medium.library == Library::torch &&
      recipe.size().area() > kMostPixelsForContrast) {
    throw DegenerateImage("the tensor is too large for its mean to be known");
  }
  recipe.add(step);
}

Transform fixed_tone(const ToneStep& step) {
  return [=](Draws /*draws*/, Recipe& recipe) { add_tone(recipe, step); };
}

Transform color_jitter(const std::array<std::optional<Bounds>, 4>& ranges, const Style& style) {
  return [=](Draws draws, Recipe& recipe) {
    constexpr std::array kTones{Tone::brightness, Tone::contrast, Tone::saturation, Tone::hue};
    std::array<std::int64_t, 4> order{};
    draws.stream.permute(order);
    std::array<float, 4> amounts{};
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (const auto& range = ranges[i]) amounts[i] = draws.stream.uniform(*range, style.uniform);
    }
    for (const std::int64_t i : order) {
      if (ranges[i]) add_tone(recipe, {kTones[i], amounts[i], style.medium});
    }
  };
}

}  // namespace ringloader
