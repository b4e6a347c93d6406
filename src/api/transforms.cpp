#include <algorithm>
#include <cmath>

#include "api/chain.h"

namespace ringloader::transforms {
namespace {

using detail::Libraries;
using detail::TransformStep;
using Kind = TransformStep::Kind;

void require(bool holds, const char* function, const std::string& what) {
  if (!holds) throw std::invalid_argument(function + (": " + what));
}

int side(int length, const char* function, const char* name = "a size", int least = 1) {
  require(length >= least && length <= kLongestSide, function,
          name + (" should be " + std::to_string(least)) + " to " + std::to_string(kLongestSide) +
              ", but is " + std::to_string(length));
  return length;
}

ringloader::Size checked(Size size, const char* function) {
  return {side(size.height, function), side(size.width, function)};
}

Transform of(TransformStep step) { return {{std::make_shared<TransformStep>(std::move(step))}}; }

Resampling resampling(Interpolation interpolation, Libraries libraries) {
  constexpr std::array kFilters{Filter::nearest, Filter::bilinear, Filter::bicubic};
  return {kFilters.at(static_cast<std::size_t>(interpolation)),
          libraries.pillow == Pillow::v13 ? PassOrder::when_cheaper : PassOrder::when_tall};
}

Transform flip(Axis axis, double p, const char* function) {
  require(p >= 0 && p <= 1, function, "p should be 0 to 1, but is " + std::to_string(p));
  return of({Kind::flip, [=](Libraries) { return random_flip(axis, static_cast<float>(p)); }});
}

}  // namespace

Transform compose(const std::vector<Transform>& transforms) {
  Transform all;
  for (const Transform& part : transforms) {
    all.steps.insert(all.steps.end(), part.steps.begin(), part.steps.end());
  }
  return all;
}

Transform resize(int shorter_side, const ResizeOptions& options) {
  side(shorter_side, __func__);
  if (options.max_size) side(*options.max_size, __func__, "max_size", shorter_side + 1);
  return of({Kind::geometry, [=](Libraries libraries) {
               return resize_shorter_side(shorter_side, options.max_size,
                                          resampling(options.interpolation, libraries));
             }});
}

Transform resize(Size size, const ResizeOptions& options) {
  require(!options.max_size, __func__, "max_size goes only with the length of the shorter side");
  return of({Kind::geometry, [=, to = checked(size, __func__)](Libraries libraries) {
               return resize_to(to, resampling(options.interpolation, libraries));
             }});
}

Transform center_crop(Size size) {
  return of({Kind::geometry,
             [to = checked(size, __func__)](Libraries) { return ringloader::center_crop(to); }});
}

Transform random_crop(Size size, const RandomCropOptions& options) {
  const std::size_t given = options.padding.size();
  require(given != 3 && given <= 4, __func__, "padding should have 1, 2 or 4 values");
  std::array<int, 4> sides{};
  for (std::size_t i = 0; given > 0 && i < sides.size(); ++i) {
    sides[i] = side(options.padding[i % given], __func__, "padding", 0);
  }
  constexpr std::array kModes{PadMode::constant, PadMode::edge, PadMode::reflect,
                              PadMode::symmetric};
  const PadStep pad{{sides[0], sides[1], sides[2], sides[3]},
                    kModes.at(static_cast<std::size_t>(options.padding_mode)),
                    make_pixel(options.fill[0], options.fill[1], options.fill[2])};
  const ringloader::RandomCropOptions own{checked(size, __func__), pad, options.pad_if_needed};
  return of({Kind::geometry, [=](Libraries) { return ringloader::random_crop(own); }});
}

Transform random_resized_crop(Size size, const RandomResizedCropOptions& options) {
  const auto rises_from = [](double least, std::array<double, 2> bounds) {
    return least <= bounds[0] && bounds[0] <= bounds[1] && bounds[1] < 1e30;
  };
  require(rises_from(0, options.scale), __func__, "scale should be two rising numbers from 0 on");
  require(rises_from(1e-30, options.ratio), __func__, "ratio should be two rising numbers above 0");
  return of({Kind::geometry, [=, to = checked(size, __func__)](Libraries libraries) {
               const detail::TorchHooks& hooks = libraries.hooks;
               const auto log = [&](double ratio) { return hooks.log(static_cast<float>(ratio)); };
               return ringloader::random_resized_crop(
                   {to,
                    {{static_cast<float>(options.scale[0]), static_cast<float>(options.scale[1])},
                     {log(options.ratio[0]), log(options.ratio[1])},
                     {hooks.uniform_is_fused, hooks.uniform_is_half_open}},
                    options.ratio,
                    resampling(options.interpolation, libraries)});
             }});
}

Transform random_horizontal_flip(double p) { return flip(Axis::horizontal, p, __func__); }
Transform random_vertical_flip(double p) { return flip(Axis::vertical, p, __func__); }

Transform to_tensor() { return of({Kind::to_tensor}); }

Transform normalize(const std::vector<double>& mean, const std::vector<double>& std) {
  TransformStep step{Kind::normalize, {}, {mean.begin(), mean.end()}, {std.begin(), std.end()}};
  require(std::ranges::all_of(step.mean, [](float value) { return std::isfinite(value); }),
          __func__, "mean should be finite");
  require(std::ranges::all_of(step.deviation, [](float value) { return std::isnormal(value); }),
          __func__, "std should be finite, and not 0");
  return of(std::move(step));
}

}  // namespace ringloader::transforms
