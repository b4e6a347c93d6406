// What the files of the public transforms share. Each `function` is the name that an error gives.
#pragma once

#include <sstream>

#include "api/chain.h"

namespace ringloader::transforms {

using detail::Context;
using detail::TransformStep;
using Kind = TransformStep::Kind;

inline void require(bool holds, const char* function, const std::string& what) {
  if (!holds) throw std::invalid_argument(function + (": " + what));
}

template <typename Number>
Number within(Number value, Number least, Number most, const char* function, const char* name) {
  std::ostringstream text;
  text << name << " should be " << least << " to " << most << ", but is " << value;
  require(value >= least && value <= most, function, text.str());
  return value;
}

inline double chance(double p, const char* function) { return within(p, 0.0, 1.0, function, "p"); }

inline Bounds rising(double low, double high, double least, const char* function,
                     const char* name) {
  constexpr double kMost = 1e30;
  within(low, least, kMost, function, name);
  within(high, least, kMost, function, name);
  require(low <= high, function, name + std::string(" should be two rising numbers"));
  return {static_cast<float>(low), static_cast<float>(high)};
}

inline Transform of(TransformStep step) {
  return {{std::make_shared<TransformStep>(std::move(step))}};
}

inline Pixel pixel_of(Colour colour, Context context) {
  return context.channels == 1 ? make_pixel(colour[0], colour[0], colour[0])
                               : make_pixel(colour[0], colour[1], colour[2]);
}

inline UniformRule uniform_of(Context context) {
  return {context.hooks.uniform_is_fused, context.hooks.uniform_is_half_open};
}

inline Style style_of(Context context, Filter filter = Filter::nearest, Colour fill = {}) {
  return {{Library::pillow, context.channels == 1},
          false,
          uniform_of(context),
          {filter, pixel_of(fill, context)}};
}

inline Filter filter_of(Interpolation interpolation) {
  constexpr std::array kFilters{Filter::nearest, Filter::bilinear, Filter::bicubic,
                                Filter::box,     Filter::hamming,  Filter::lanczos};
  return kFilters.at(static_cast<std::size_t>(interpolation));
}

inline Filter warp_filter(Interpolation interpolation, const char* function) {
  require(interpolation <= Interpolation::bicubic, function,
          "interpolation should be nearest, bilinear or bicubic");
  return filter_of(interpolation);
}

/// Checks the bounds now, and takes their logarithms when torch is known.
inline auto area_and_shape(std::array<double, 2> scale, std::array<double, 2> ratio,
                           const char* function) {
  return [areas = rising(scale[0], scale[1], 0, function, "scale"),
          ratios = rising(ratio[0], ratio[1], 1e-30, function, "ratio")](Context context) {
    const auto& log = context.hooks.log;
    return AreaAndShape{areas, {log(ratios[0]), log(ratios[1])}, uniform_of(context)};
  };
}

}  // namespace ringloader::transforms
