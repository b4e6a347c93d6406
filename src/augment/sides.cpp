#include "augment/sides.h"

#include <cmath>
#include <limits>

namespace ringloader {
namespace {

/// Python's `round` and nearbyint both round half to even.
Sides sides_of(double area, double ratio) {
  return {std::nearbyint(std::sqrt(area / ratio)), std::nearbyint(std::sqrt(area * ratio))};
}

}  // namespace

/// torch's exp is within one ulp of the true value. That is nearly always close enough to know.
Sides draw_sides(double image_area, const AreaAndShape& options, Draws draws) {
  const double area = image_area * draws.stream.uniform(options.scale, options.uniform);
  const double exponent = draws.stream.uniform(options.log_ratio, options.uniform);
  const auto ratio = static_cast<float>(std::exp(exponent));
  const Sides sides = sides_of(area, std::nextafter(ratio, 0.0F));
  if (sides == sides_of(area, std::nextafter(ratio, std::numeric_limits<float>::max())))
    return sides;
  return sides_of(area, draws.ask({Query::Kind::exp, {exponent}}).front());
}

}  // namespace ringloader
