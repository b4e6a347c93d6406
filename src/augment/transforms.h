// torchvision's transforms. A transform only draws: it turns random numbers and the
// image's size into steps of a recipe. It holds no state, so any thread may call it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "augment/recipe.h"
#include "augment/sides.h"

namespace ringloader {

/// May throw the exceptions of draws.h.
using Transform = std::function<void(Draws, Recipe&)>;

/// The longest side that a transform makes. Its arguments are at most this large, too.
constexpr int kLongestSide = 1 << 24;
static_assert(kLongestSide <= Stream::kLargestCount);

/// Throws DegenerateImage unless both sides are between 1 and kLongestSide.
inline Size checked_size(double height, double width) {
  if (!(height >= 1 && width >= 1 && height <= kLongestSide && width <= kLongestSide)) {
    throw DegenerateImage("a transform makes the image empty or enormous");
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

Transform resize_to(Size size, Resampling resampling);

/// Keeps the shape. At least one of the two lengths is given.
Transform resize_shorter_side(std::optional<int> shorter, std::optional<int> longest,
                              Resampling resampling);

Transform center_crop(Size size);

Transform fixed_padding(const PadStep& pad);

Transform random_flip(Axis axis, float probability);

struct RandomCropOptions {
  Size size;
  PadStep pad;
  bool pad_if_needed = false;
  bool v2 = false;  ///< Pads in one go, and draws nothing for an axis that leaves no choice.
};
Transform random_crop(const RandomCropOptions& options);

struct RandomResizedCropOptions {
  Size size;
  AreaAndShape crop;
  std::array<double, 2> ratio{};
  Resampling resampling;
};
Transform random_resized_crop(const RandomResizedCropOptions& options);

/// How a transform is carried out.
struct Style {
  Medium medium;
  bool v2 = false;
  UniformRule uniform;
  Brush brush;
};

/// Up to this many pixels, torch's sum of a tensor's levels is exact, and so is known.
constexpr int kMostPixelsForContrast = (1 << 24) / 255;

/// Throws DegenerateImage for contrast on a larger tensor.
void add_tone(Draws draws, Recipe& recipe, ToneStep step);

Transform fixed_tone(const ToneStep& step);

/// Of brightness, contrast, saturation and hue.
Transform color_jitter(const std::array<std::optional<Bounds>, 4>& ranges, const Style& style);

Transform gaussian_blur(Size kernel, Bounds sigma, const Style& style);

/// RandomErasing, once it applies. `value` is a colour, or a patch value of the view's table.
Transform erasing(const AreaAndShape& options, std::variant<Pixel, std::size_t> value);

using Point = std::array<double, 2>;  ///< Across, and down.

Transform random_rotation(Bounds degrees, std::optional<Point> centre, bool expand,
                          const Style& style);

struct RandomAffineOptions {
  Bounds degrees{};
  std::optional<Point> translate;
  std::optional<Bounds> scale;
  std::vector<Bounds> shears;  ///< Of up to two axes.
  std::optional<Point> centre;
};
Transform random_affine(const RandomAffineOptions& options, const Style& style);

/// RandomPerspective, once it applies.
Transform distort_perspective(double distortion, const Style& style);

/// Stands in for torch's answer to the query that it puts.
Answer nearest_perspective(const std::vector<double>& points);

/// They apply if `torch.rand(1)` is less than `probability`.
Transform sometimes(double probability, std::vector<Transform> transforms);
Transform in_sequence(std::vector<Transform> transforms);
Transform in_random_order(std::vector<Transform> transforms, bool v2);

// Each takes a number for each transform, of which there is at least one.
Transform choice_by_python(std::vector<Transform> transforms, std::vector<double> running_totals);
Transform choice_by_torch(std::vector<Transform> transforms, std::vector<float> weights);

}  // namespace ringloader
