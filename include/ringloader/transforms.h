// torchvision's transforms, with the random draws and the pixels that they have on Pillow images.
//
// Each function throws std::invalid_argument for an argument that it cannot take.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "ringloader/array.h"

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

/// Two bounds, or one number, which each transform turns into bounds as torchvision does.
struct Spread {
  Spread(double amount) : low(amount), high(amount), is_amount(true) {}
  Spread(double from, double to) : low(from), high(to) {}
  double low;
  double high;
  bool is_amount = false;
};

/// A grey image gets the first of the three.
struct Colour : std::array<std::uint8_t, 3> {
  Colour(std::uint8_t grey = 0) : Colour(grey, grey, grey) {}
  Colour(std::uint8_t red, std::uint8_t green, std::uint8_t blue) : array{red, green, blue} {}
  Colour(std::array<std::uint8_t, 3> levels) : array(levels) {}
};

/// The last three are only for resizing.
enum class Interpolation : std::uint8_t { nearest, bilinear, bicubic, box, hamming, lanczos };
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

struct PadOptions {
  Colour fill = {};
  PaddingMode padding_mode = PaddingMode::constant;
};
/// `padding` is as for `random_crop`.
RINGLOADER_API Transform pad(const std::vector<int>& padding, const PadOptions& options = {});

struct RandomCropOptions {
  std::vector<int> padding = {};  ///< All sides; left and top; or left, top, right and bottom.
  bool pad_if_needed = false;
  Colour fill = {};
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

struct RandomRotationOptions {
  Interpolation interpolation = Interpolation::nearest;
  bool expand = false;
  std::optional<std::array<double, 2>> center = {};  ///< Across, and down.
  Colour fill = {};
};
RINGLOADER_API Transform random_rotation(Spread degrees, const RandomRotationOptions& options = {});

struct RandomAffineOptions {
  std::optional<std::array<double, 2>> translate = {};
  std::optional<std::array<double, 2>> scale = {};
  std::vector<double> shear = {};  ///< An amount or two bounds across, or two more for down.
  Interpolation interpolation = Interpolation::nearest;
  Colour fill = {};
  std::optional<std::array<double, 2>> center = {};
};
RINGLOADER_API Transform random_affine(Spread degrees, const RandomAffineOptions& options = {});

struct RandomPerspectiveOptions {
  double distortion_scale = 0.5;
  double p = 0.5;
  Interpolation interpolation = Interpolation::bilinear;
  Colour fill = {};
};
RINGLOADER_API Transform random_perspective(const RandomPerspectiveOptions& options = {});

struct ColorJitterOptions {
  Spread brightness = 0;
  Spread contrast = 0;
  Spread saturation = 0;
  Spread hue = 0;
};
RINGLOADER_API Transform color_jitter(const ColorJitterOptions& options);

RINGLOADER_API Transform grayscale(int num_output_channels = 1);
RINGLOADER_API Transform random_grayscale(double p = 0.1);
RINGLOADER_API Transform rgb();
RINGLOADER_API Transform random_invert(double p = 0.5);
RINGLOADER_API Transform random_solarize(double threshold, double p = 0.5);
RINGLOADER_API Transform random_posterize(int bits, double p = 0.5);
RINGLOADER_API Transform random_autocontrast(double p = 0.5);
RINGLOADER_API Transform random_equalize(double p = 0.5);
RINGLOADER_API Transform random_adjust_sharpness(double sharpness_factor, double p = 0.5);

/// The kernel's size is height and width, where torchvision's is width and height.
RINGLOADER_API Transform gaussian_blur(Size kernel_size, Spread sigma = {0.1, 2.0});

struct TrivialAugmentWideOptions {
  int num_magnitude_bins = 31;
  Interpolation interpolation = Interpolation::nearest;
  Colour fill = {};
};
RINGLOADER_API Transform trivial_augment_wide(const TrivialAugmentWideOptions& options = {});

struct RandAugmentOptions {
  int num_ops = 2;
  int magnitude = 9;
  int num_magnitude_bins = 31;
  Interpolation interpolation = Interpolation::nearest;
  Colour fill = {};
};
RINGLOADER_API Transform rand_augment(const RandAugmentOptions& options = {});

enum class AutoAugmentPolicy : std::uint8_t { imagenet, cifar10, svhn };
struct AutoAugmentOptions {
  AutoAugmentPolicy policy = AutoAugmentPolicy::imagenet;
  Interpolation interpolation = Interpolation::nearest;
  Colour fill = {};
};
RINGLOADER_API Transform auto_augment(const AutoAugmentOptions& options = {});

// The parts of these three may not convert the image, erase, or change its number of channels.
RINGLOADER_API Transform random_apply(const std::vector<Transform>& transforms, double p = 0.5);
RINGLOADER_API Transform random_order(const std::vector<Transform>& transforms);
/// `p` has a weight for each, or none.
RINGLOADER_API Transform random_choice(const std::vector<Transform>& transforms,
                                       const std::vector<double>& p = {});

struct RandomErasingOptions {
  double p = 0.5;
  std::array<double, 2> scale = {0.02, 0.33};
  std::array<double, 2> ratio = {0.3, 3.3};
  std::vector<double> value = {0};  ///< One for each channel, or one for all.
};
/// After `to_tensor`, no flip may follow it.
RINGLOADER_API Transform random_erasing(const RandomErasingOptions& options = {});

/// To float32 between 0 and 1. Only flips, erasing and the two below may follow it.
RINGLOADER_API Transform to_tensor();

/// One value for each channel, or one for all.
RINGLOADER_API Transform normalize(const std::vector<double>& mean, const std::vector<double>& std);

/// To another floating type. It comes after `to_tensor`, and only flips may follow it.
RINGLOADER_API Transform convert_image_dtype(DType dtype);

}  // namespace transforms
}  // namespace ringloader
