#include <algorithm>
#include <array>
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

/// torch splits a tensor among threads in parts of at least this many values.
constexpr std::int64_t kGrain = 32768;

std::int64_t values_in(Size size, Medium medium) { return size.area() * (medium.is_grey ? 1 : 3); }

/// torch adds the mean with a fused multiply-add in its vector loop, but some builds do not for the
/// values that are left over at the end of a thread's part. It seldom shows in a byte.
bool depends_on_the_build(View in, const ToneStep& step, float mean) {
  const auto share = static_cast<float>(step.amount);
  const auto rest = static_cast<float>(1 - step.amount);
  const auto differs = [=](int level) {
    const float own = static_cast<float>(level) * share;
    const auto to_byte = [](float value) {
      return static_cast<int>(std::clamp(value, 0.0F, 255.0F));
    };
    return to_byte(own + mean * rest) != to_byte(std::fma(mean, rest, own));
  };
  const std::int64_t count = values_in(in.size, step.medium);
  // The tensor's axes may lie in any order in its memory.
  const auto may_differ_at = [&](std::int64_t place) {
    const std::array<int, 3> lengths{step.medium.is_grey ? 1 : 3, in.size.height, in.size.width};
    std::array<std::size_t, 3> order{0, 1, 2};
    do {
      std::array<int, 3> index{};
      auto rest_of_place = static_cast<int>(place);
      for (const std::size_t axis : order) {
        index[axis] = rest_of_place % lengths[axis];
        rest_of_place /= lengths[axis];
      }
      if (differs(channel(in.row(index[1])[index[2]], index[0]))) return true;
    } while (std::ranges::next_permutation(order).found);
    return false;
  };
  constexpr std::int64_t kWidestLoop = 32;
  const std::int64_t most = std::min<std::int64_t>(step.threads, (count + kGrain - 1) / kGrain);
  for (std::int64_t parts = 1; parts <= most; ++parts) {
    const std::int64_t length = (count + parts - 1) / parts;
    for (std::int64_t begin = 0; begin < count; begin += length) {
      const std::int64_t end = std::min(begin + length, count);
      for (std::int64_t at = end - (end - begin) % kWidestLoop; at < end; ++at) {
        if (may_differ_at(at)) return true;
      }
    }
  }
  return false;
}

void change_contrast(View in, const ToneStep& step, View out) {
  const float mean = mean_grey(in, step.medium);
  if (step.medium.library == Library::torch && depends_on_the_build(in, step, mean)) {
    throw DegenerateImage("a level of the contrast depends on torch's build");
  }
  blend_with_level(in, mean, step.amount, step.medium.library, out);
}

void change(View in, const ToneStep& step, View out) {
  const Library library = step.medium.library;
  switch (step.tone) {
    case Tone::brightness:
      return blend_with_level(in, 0, step.amount, library, out);
    case Tone::contrast:
      return change_contrast(in, step, out);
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

void add_tone(Draws draws, Recipe& recipe, ToneStep step) {
  if (step.tone == Tone::contrast && step.medium.library == Library::torch) {
    if (recipe.size().area() > kMostPixelsForContrast) {
      throw DegenerateImage("the tensor is too large for its mean to be known");
    }
    if (values_in(recipe.size(), step.medium) > kGrain) {
      step.threads = static_cast<int>(draws.ask({Query::Kind::threads}).front());
    }
  }
  recipe.add(step);
}

Transform fixed_tone(const ToneStep& step) {
  return [=](Draws draws, Recipe& recipe) { add_tone(draws, recipe, step); };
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
      if (ranges[i]) add_tone(draws, recipe, {kTones[i], amounts[i], style.medium});
    }
  };
}

}  // namespace ringloader
