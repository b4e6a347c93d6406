// The public transforms that change pixels where they are.
#include <algorithm>
#include <cmath>

#include "api/transform_steps.h"

namespace ringloader::transforms {
namespace {

Transform random_tone(Tone tone, double amount, double p, const char* function) {
  chance(p, function);
  return of({Kind::pixels, [=](Context context) {
               return sometimes(p, {fixed_tone({tone, amount, style_of(context).medium})});
             }});
}

/// Empty if it would change nothing, and then nothing is drawn for it.
std::optional<Bounds> jitter_of(Spread given, const char* name, double centre, double least,
                                double most) {
  constexpr auto kFunction = "color_jitter";
  if (given.is_amount) {
    const double amount = within(given.high, 0.0, most, kFunction, name);
    given = {std::max(centre - amount, least), centre + amount};
  }
  within(given.high, least, most, kFunction, name);
  if (given.low == centre && given.high == centre) return std::nullopt;
  return rising(given.low, given.high, least, kFunction, name);
}

std::vector<float> finite(const std::vector<double>& values, const char* function,
                          const char* name) {
  std::vector<float> floats(values.begin(), values.end());
  require(std::ranges::all_of(floats, [](float value) { return std::isfinite(value); }), function,
          name + std::string(" should be finite"));
  return floats;
}

}  // namespace

Transform color_jitter(const ColorJitterOptions& options) {
  constexpr double kMost = 1e6;
  const std::array ranges{jitter_of(options.brightness, "brightness", 1, 0, kMost),
                          jitter_of(options.contrast, "contrast", 1, 0, kMost),
                          jitter_of(options.saturation, "saturation", 1, 0, kMost),
                          jitter_of(options.hue, "hue", 0, -0.5, 0.5)};
  return of({Kind::pixels,
             [=](Context context) { return ringloader::color_jitter(ranges, style_of(context)); }});
}

Transform grayscale(int num_output_channels) {
  require(num_output_channels == 1 || num_output_channels == 3, __func__,
          "num_output_channels should be 1 or 3");
  const auto make = [amount = static_cast<double>(num_output_channels)](Context context) {
    return fixed_tone({Tone::grey, amount, style_of(context).medium});
  };
  return of({.kind = Kind::pixels, .make = make, .channels = num_output_channels});
}

Transform random_grayscale(double p) {
  return random_tone(Tone::grey, 3, static_cast<float>(p), __func__);
}

Transform rgb() {
  return of({.kind = Kind::pixels, .make = [](Context) { return in_sequence({}); }, .channels = 3});
}

Transform random_invert(double p) { return random_tone(Tone::solarize, 0, p, __func__); }

Transform random_solarize(double threshold, double p) {
  within(threshold, 0.0, 256.0, __func__, "threshold");
  return random_tone(Tone::solarize, std::ceil(threshold), p, __func__);
}

Transform random_posterize(int bits, double p) {
  return random_tone(Tone::posterize, within(bits, 1, 8, __func__, "bits"), p, __func__);
}

Transform random_autocontrast(double p) { return random_tone(Tone::autocontrast, 0, p, __func__); }
Transform random_equalize(double p) { return random_tone(Tone::equalize, 0, p, __func__); }

Transform random_adjust_sharpness(double sharpness_factor, double p) {
  within(sharpness_factor, 0.0, 1e6, __func__, "sharpness_factor");
  return random_tone(Tone::sharpness, sharpness_factor, p, __func__);
}

Transform gaussian_blur(Size kernel_size, Spread sigma) {
  for (const int length : {kernel_size.height, kernel_size.width}) {
    within(length, 1, kLongestSide, __func__, "kernel_size");
    require(length % 2 == 1, __func__, "kernel_size should be odd");
  }
  const Bounds bounds = rising(sigma.low, sigma.high, 1e-6, __func__, "sigma");
  return of({Kind::pixels, [=](Context context) {
               return ringloader::gaussian_blur({kernel_size.height, kernel_size.width}, bounds,
                                                style_of(context));
             }});
}

Transform random_erasing(const RandomErasingOptions& options) {
  const auto p = static_cast<float>(chance(options.p, __func__));
  const auto shape = area_and_shape(options.scale, options.ratio, __func__);
  return of(
      {Kind::erase,
       [=](Context context) { return sometimes(p, {erasing(shape(context), context.erased)}); },
       finite(options.value, __func__, "value")});
}

Transform to_tensor() { return of({Kind::to_tensor}); }

Transform normalize(const std::vector<double>& mean, const std::vector<double>& std) {
  TransformStep step{Kind::normalize, {}, finite(mean, __func__, "mean"), {std.begin(), std.end()}};
  require(std::ranges::all_of(step.deviation, [](float value) { return std::isnormal(value); }),
          __func__, "std should be finite, and not 0");
  return of(std::move(step));
}

Transform convert_image_dtype(DType dtype) {
  require(dtype >= DType::float16 && dtype <= DType::float64, __func__,
          "dtype should be a floating type");
  return of({.kind = Kind::cast, .dtype = dtype});
}

}  // namespace ringloader::transforms
