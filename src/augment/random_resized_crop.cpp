#include <algorithm>
#include <cmath>
#include <limits>

#include "augment/transforms.h"

namespace ringloader {
namespace {

struct Sides {
  double height;
  double width;
  bool operator==(const Sides&) const = default;
};

/// Python's `round` and nearbyint both round half to even.
Sides sides_of(double area, float aspect) {
  return {std::nearbyint(std::sqrt(area / aspect)), std::nearbyint(std::sqrt(area * aspect))};
}

/// torch's exp is within one ulp of the true value. That is nearly always close enough to know.
Sides draw_sides(double image_area, const RandomResizedCropOptions& options, Draws draws) {
  const double area =
      image_area * draws.stream.uniform(options.scale[0], options.scale[1], options.uniform);
  const float exponent =
      draws.stream.uniform(options.log_ratio[0], options.log_ratio[1], options.uniform);
  const auto aspect = static_cast<float>(std::exp(static_cast<double>(exponent)));
  const Sides sides = sides_of(area, std::nextafter(aspect, 0.0F));
  if (sides == sides_of(area, std::nextafter(aspect, std::numeric_limits<float>::max()))) {
    return sides;
  }
  const auto answer = draws.exp.find(exponent);
  if (answer == draws.exp.end()) throw NeedsExp(exponent);
  return sides_of(area, answer->second);
}

Rect centre_within_ratio(Size image, std::array<double, 2> ratio) {
  const auto [narrowest, widest] = std::minmax(ratio[0], ratio[1]);
  const double aspect = static_cast<double>(image.width) / image.height;
  Size size = image;
  if (aspect < narrowest) {
    size = checked_size(std::nearbyint(image.width / narrowest), image.width);
  } else if (aspect > widest) {
    size = checked_size(image.height, std::nearbyint(image.height * widest));
  }
  return Rect::at((image.height - size.height) / 2, (image.width - size.width) / 2, size);
}

Rect draw_crop(Size image, const RandomResizedCropOptions& options, Draws draws) {
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto [height, width] = draw_sides(static_cast<double>(image.area()), options, draws);
    if (height > 0 && height <= image.height && width > 0 && width <= image.width) {
      const Size size{static_cast<int>(height), static_cast<int>(width)};
      const int top = draws.stream.below(image.height - size.height + 1);
      return Rect::at(top, draws.stream.below(image.width - size.width + 1), size);
    }
  }
  return centre_within_ratio(image, options.ratio);
}

}  // namespace

Transform random_resized_crop(const RandomResizedCropOptions& options) {
  return [=](Draws draws, Recipe& recipe) {
    recipe.add(CropStep{draw_crop(recipe.size(), options, draws)});
    recipe.add(ResizeStep{options.size, options.resampling});
  };
}

}  // namespace ringloader
