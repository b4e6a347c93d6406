#include <algorithm>
#include <cmath>

#include "augment/transforms.h"

namespace ringloader {
namespace {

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
    const auto [height, width] = draw_sides(static_cast<double>(image.area()), options.crop, draws);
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
