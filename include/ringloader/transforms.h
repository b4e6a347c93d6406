// torchvision's transforms, with the random draws and the pixels that they have on Pillow images.
//
// Each function throws std::invalid_argument for an argument that it cannot take.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ringloader/detail/export.h"

namespace ringloader {
namespace detail {
struct TransformStep;
}

namespace transforms {

/// A value that never changes, and is cheap to copy. An empty one leaves images as they are.
///
/// Images come out as uint8 by channel, row and column, unless `to_tensor` is among the transforms.
struct Transform {
  std::vector<std::shared_ptr<const detail::TransformStep>> steps;
};

struct Size {
  Size(int side) : height(side), width(side) {}
  Size(int rows, int columns) : height(rows), width(columns) {}
  int height;
  int width;
};

enum class Interpolation : std::uint8_t { nearest, bilinear, bicubic };
enum class PaddingMode : std::uint8_t { constant, edge, reflect, symmetric };

RINGLOADER_API Transform compose(const std::vector<Transform>& transforms);

struct ResizeOptions {
  Interpolation interpolation = Interpolation::bilinear;
  std::optional<int> max_size = {};  ///< Of the longer side, when the shorter one is given.
};
/// Keeps the image's shape.
RINGLOADER_API Transform resize(int shorter_side, const ResizeOptions& options = {});
RINGLOADER_API Transform resize(Size size, const ResizeOptions& options = {});

RINGLOADER_API Transform center_crop(Size size);

struct RandomCropOptions {
  std::vector<int> padding = {};  ///< All sides; left and top; or left, top, right and bottom.
  bool pad_if_needed = false;
  std::array<std::uint8_t, 3> fill = {};
  PaddingMode padding_mode = PaddingMode::constant;
};
RINGLOADER_API Transform random_crop(Size size, const RandomCropOptions& options = {});

struct RandomResizedCropOptions {
  std::array<double, 2> scale = {0.08, 1.0};
  std::array<double, 2> ratio = {3.0 / 4, 4.0 / 3};
  Interpolation interpolation = Interpolation::bilinear;
};
RINGLOADER_API Transform random_resized_crop(Size size,
                                             const RandomResizedCropOptions& options = {});

RINGLOADER_API Transform random_horizontal_flip(double p = 0.5);
RINGLOADER_API Transform random_vertical_flip(double p = 0.5);

/// To float32 between 0 and 1. Only flips and `normalize` may follow it.
RINGLOADER_API Transform to_tensor();

/// One value for each channel, or one for all.
RINGLOADER_API Transform normalize(const std::vector<double>& mean, const std::vector<double>& std);

}  // namespace transforms
}  // namespace ringloader
