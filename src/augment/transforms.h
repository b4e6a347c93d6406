// torchvision's geometric transforms. A transform only draws: it turns random numbers and the
// image's size into steps of a recipe. It holds no state, so any thread may call it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <vector>

#include "augment/recipe.h"
#include "augment/stream.h"
#include "image/pixels.h"

namespace ringloader {

/// Values of `torch.exp` that the host has been asked for, by argument.
using ExpAnswers = std::map<float, float>;

struct Draws {
  Stream& stream;
  const ExpAnswers& exp;
};

/// The image does not suit the transform, and torchvision raises a ValueError.
struct UnsuitableImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The result is empty or enormous, and what torchvision does then depends on its libraries.
struct DegenerateImage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The last bit of `torch.exp(argument)` decides a size. Draw again once `Draws::exp` has it.
struct NeedsExp : std::exception {
  explicit NeedsExp(float value) : argument(value) {}
  float argument;
};

/// May throw the three exceptions above.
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

/// A whole `Compose`: its geometry, then its arithmetic.
struct Chain {
  std::vector<Transform> transforms;
  ValueTable table;

  Recipe draw(Size source, Draws draws) const {
    Recipe recipe(checked_size(source.height, source.width));
    for (const Transform& transform : transforms) transform(draws, recipe);
    return recipe;
  }
};

Transform resize_to(Size size, Resampling resampling);

/// Keeps the shape. At least one of the two lengths is given.
Transform resize_shorter_side(std::optional<int> shorter, std::optional<int> longest,
                              Resampling resampling);

Transform center_crop(Size size);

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
  std::array<float, 2> scale{};
  std::array<double, 2> ratio{};
  std::array<float, 2> log_ratio{};  ///< As torch computes it.
  Resampling resampling;
  UniformRule uniform;
};
Transform random_resized_crop(const RandomResizedCropOptions& options);

}  // namespace ringloader
