// The public transforms that move pixels.
#include "api/transform_steps.h"

namespace ringloader::transforms {
namespace {

int side(int length, const char* function, const char* name = "a size", int least = 1) {
  return within(length, least, kLongestSide, function, name);
}

ringloader::Size checked(Size size, const char* function) {
  return {side(size.height, function), side(size.width, function)};
}

Resampling resampling(Interpolation interpolation, Context context) {
  return {filter_of(interpolation),
          context.pillow == Pillow::v13 ? PassOrder::when_cheaper : PassOrder::when_tall};
}

Transform flip(Axis axis, double p, const char* function) {
  const auto probability = static_cast<float>(chance(p, function));
  return of({Kind::flip, [=](Context) { return random_flip(axis, probability); }});
}

auto padding_of(const std::vector<int>& padding, PadOptions options, const char* function) {
  const std::size_t given = padding.size();
  require(given != 3 && given <= 4, function, "padding should have 1, 2 or 4 values");
  std::array<int, 4> sides{};
  for (std::size_t i = 0; given > 0 && i < sides.size(); ++i) {
    sides[i] = side(padding[i % given], function, "padding", 0);
  }
  constexpr std::array kModes{PadMode::constant, PadMode::edge, PadMode::reflect,
                              PadMode::symmetric};
  return [=, mode = kModes.at(static_cast<std::size_t>(options.padding_mode))](Context context) {
    return PadStep{{sides[0], sides[1], sides[2], sides[3]}, mode, pixel_of(options.fill, context)};
  };
}

Bounds angles(Spread degrees, const char* function, const char* name = "degrees") {
  return rising(degrees.is_amount ? -degrees.high : degrees.low, degrees.high, -1e30, function,
                name);
}

void check_centre(std::optional<Point> centre, const char* function) {
  for (const double place : centre.value_or(Point{})) within(place, -1e9, 1e9, function, "center");
}

}  // namespace

Transform resize(int shorter_side, const ResizeOptions& options) {
  side(shorter_side, __func__);
  if (options.max_size) side(*options.max_size, __func__, "max_size", shorter_side + 1);
  return of({Kind::pixels, [=](Context context) {
               return resize_shorter_side(shorter_side, options.max_size,
                                          resampling(options.interpolation, context));
             }});
}

Transform resize(Size size, const ResizeOptions& options) {
  require(!options.max_size, __func__, "max_size goes only with the length of the shorter side");
  return of({Kind::pixels, [=, to = checked(size, __func__)](Context context) {
               return resize_to(to, resampling(options.interpolation, context));
             }});
}

Transform center_crop(Size size) {
  return of({Kind::pixels,
             [to = checked(size, __func__)](Context) { return ringloader::center_crop(to); }});
}

Transform pad(const std::vector<int>& padding, const PadOptions& options) {
  return of({Kind::pixels, [step = padding_of(padding, options, __func__)](Context context) {
               return fixed_padding(step(context));
             }});
}

Transform random_crop(Size size, const RandomCropOptions& options) {
  const auto step = padding_of(options.padding, {options.fill, options.padding_mode}, __func__);
  return of({Kind::pixels, [=, to = checked(size, __func__)](Context context) {
               return ringloader::random_crop({to, step(context), options.pad_if_needed});
             }});
}

Transform random_resized_crop(Size size, const RandomResizedCropOptions& options) {
  const auto crop = area_and_shape(options.scale, options.ratio, __func__);
  return of({Kind::pixels, [=, to = checked(size, __func__)](Context context) {
               return ringloader::random_resized_crop(
                   {to, crop(context), options.ratio, resampling(options.interpolation, context)});
             }});
}

Transform random_horizontal_flip(double p) { return flip(Axis::horizontal, p, __func__); }
Transform random_vertical_flip(double p) { return flip(Axis::vertical, p, __func__); }

Transform random_rotation(Spread degrees, const RandomRotationOptions& options) {
  check_centre(options.center, __func__);
  const Bounds bounds = angles(degrees, __func__);
  const Filter filter = warp_filter(options.interpolation, __func__);
  return of({Kind::pixels, [=](Context context) {
               return ringloader::random_rotation(bounds, options.center, options.expand,
                                                  style_of(context, filter, options.fill));
             }});
}

Transform random_affine(Spread degrees, const RandomAffineOptions& options) {
  check_centre(options.center, __func__);
  ringloader::RandomAffineOptions own{
      angles(degrees, __func__), options.translate, {}, {}, options.center};
  for (const double share : options.translate.value_or(Point{})) {
    within(share, 0.0, 1.0, __func__, "translate");
  }
  if (const auto& scale = options.scale) {
    own.scale = rising((*scale)[0], (*scale)[1], 1e-30, __func__, "scale");
  }
  const std::vector<double>& shear = options.shear;
  require(shear.size() != 3 && shear.size() <= 4, __func__, "shear should have 1, 2 or 4 values");
  for (std::size_t i = 0; i < shear.size(); i += 2) {
    const Spread spread = shear.size() == 1 ? Spread(shear[0]) : Spread(shear[i], shear[i + 1]);
    own.shears.push_back(angles(spread, __func__, "shear"));
  }
  const Filter filter = warp_filter(options.interpolation, __func__);
  return of({Kind::pixels, [=, fill = options.fill](Context context) {
               return ringloader::random_affine(own, style_of(context, filter, fill));
             }});
}

Transform random_perspective(const RandomPerspectiveOptions& options) {
  within(options.distortion_scale, 0.0, 1.0, __func__, "distortion_scale");
  const auto p = static_cast<float>(chance(options.p, __func__));
  const Filter filter = warp_filter(options.interpolation, __func__);
  return of({Kind::pixels, [=](Context context) {
               const Style style = style_of(context, filter, options.fill);
               return sometimes(p, {distort_perspective(options.distortion_scale, style)});
             }});
}

}  // namespace ringloader::transforms
