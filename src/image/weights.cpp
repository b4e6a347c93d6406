#include "image/weights.h"

#include <algorithm>
#include <cmath>

namespace ringloader {
namespace {

double triangle(double distance) { return distance < 1.0 ? 1.0 - distance : 0.0; }

/// Keys' cubic with a = -0.5.
double cubic(double distance) {
  if (distance < 1.0) return (1.5 * distance - 2.5) * distance * distance + 1.0;
  if (distance < 2.0) return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5;
  return 0.0;
}

/// Pillow holds the source's extent as a float.
double step_of(Scaling scaling) {
  return static_cast<double>(static_cast<float>(scaling.from)) / scaling.to;
}

/// Where a filter sits and how far it reaches, in input pixels.
struct Footprint {
  double step;
  double stretch;
  double reach;
  int limit;

  explicit Footprint(Scaling scaling)
      : step(step_of(scaling)),
        stretch(std::max(step, 1.0)),
        reach(scaling.filter == Filter::bicubic ? 2.0 * stretch : stretch),
        limit(scaling.from) {}

  [[nodiscard]] double centre(int output) const { return (output + 0.5) * step; }

  [[nodiscard]] Range taps(int output) const {
    const auto bounded = [&](double position) {
      return static_cast<int>(std::clamp<double>(position + 0.5, 0, limit));
    };
    return {bounded(centre(output) - reach), bounded(centre(output) + reach)};
  }
};

/// Pillow adds the step up from the first output on, and the rounding of that sum shows.
template <typename Visit>
void walk_nearest(Scaling scaling, Range window, Visit visit) {
  const double step = step_of(scaling);
  double position = step * 0.5;
  for (int output = 0; output < window.end; ++output) {
    if (output >= window.begin) visit(std::min(static_cast<int>(position), scaling.from - 1));
    position += step;
  }
}

}  // namespace

Range Scaling::support(Range window) const {
  if (from == to) return window;
  if (filter == Filter::nearest) {
    Range range{from, 0};
    walk_nearest(*this, window, [&](int at) { range = {std::min(range.begin, at), at + 1}; });
    return range;
  }
  const Footprint footprint(*this);
  return {footprint.taps(window.begin).begin, footprint.taps(window.end - 1).end};
}

void Scaling::nearest_positions(Range window, std::vector<int>& positions) const {
  positions.clear();
  walk_nearest(*this, window, [&](int at) { positions.push_back(at); });
}

void Weights::compute(Scaling scaling, Range window) {
  const Footprint footprint(scaling);
  const double shrink = 1.0 / footprint.stretch;
  const int origin = footprint.taps(window.begin).begin;
  taps.clear();
  values.clear();
  for (int output = window.begin; output < window.end; ++output) {
    const Range inputs = footprint.taps(output);
    const double centre = footprint.centre(output);
    double total = 0.0;
    exact_.clear();
    for (int input = inputs.begin; input < inputs.end; ++input) {
      const double distance = std::abs((input - centre + 0.5) * shrink);
      exact_.push_back(scaling.filter == Filter::bicubic ? cubic(distance) : triangle(distance));
      total += exact_.back();
    }
    for (const double weight : exact_) {
      const double scaled = (total != 0.0 ? weight / total : weight) * (1 << kWeightBits);
      values.push_back(static_cast<std::int32_t>(scaled + std::copysign(0.5, scaled)));
    }
    taps.push_back(inputs.shifted(-origin));
  }
}

}  // namespace ringloader
