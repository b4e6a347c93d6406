#include "image/weights.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

namespace ringloader {
namespace {

double triangle(double distance) { return distance < 1.0 ? 1.0 - distance : 0.0; }

/// Keys' cubic with a = -0.5.
double cubic(double distance) {
  if (distance < 1.0) return (1.5 * distance - 2.5) * distance * distance + 1.0;
  if (distance < 2.0) return (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5;
  return 0.0;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi);
}

double weight_at(double offset, Filter filter) {
  const double distance = std::abs(offset);
  switch (filter) {
    case Filter::bicubic:
      return cubic(distance);
    case Filter::box:
      return offset > -0.5 && offset <= 0.5 ? 1 : 0;
    case Filter::hamming:
      if (distance == 0) return 1;
      return distance < 1 ? sinc(distance) * (0.54F + 0.46F * std::cos(distance * std::numbers::pi))
                          : 0;
    case Filter::lanczos:
      return offset >= -3 && offset < 3 ? sinc(offset) * sinc(offset / 3) : 0;
    default:
      return triangle(distance);
  }
}

double reach_of(Filter filter) {
  return filter == Filter::lanczos   ? 3
         : filter == Filter::bicubic ? 2
         : filter == Filter::box     ? 0.5
                                     : 1;
}

/// Pillow holds the source's extent as a float.
double step_of(Scaling scaling) {
  return static_cast<double>(scaling.bounds().end - scaling.bounds().begin) / scaling.to;
}

/// Where a filter sits and how far it reaches, in input pixels.
struct Footprint {
  double start;
  double step;
  double stretch;
  double reach;
  int limit;

  explicit Footprint(Scaling scaling)
      : start(scaling.extent.begin),
        step(step_of(scaling)),
        stretch(std::max(step, 1.0)),
        reach(reach_of(scaling.filter) * stretch),
        limit(scaling.from) {}

  [[nodiscard]] double centre(int output) const { return start + (output + 0.5) * step; }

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
  if (scaling.library == Library::torch) {
    const float step = static_cast<float>(scaling.from) / static_cast<float>(scaling.to);
    for (int output = window.begin; output < window.end; ++output) {
      visit(std::min(static_cast<int>(static_cast<float>(output) * step), scaling.from - 1));
    }
    return;
  }
  const double step = step_of(scaling);
  double position = step * 0.5;
  for (int output = 0; output < window.end; ++output) {
    if (output >= window.begin) visit(std::min(static_cast<int>(position), scaling.from - 1));
    position += step;
  }
}

}  // namespace

Range Scaling::support(Range window) const {
  if (changes_nothing()) return window;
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

Range Weights::add_exact(const Scaling& scaling, int output) {
  const Footprint footprint(scaling);
  const Range inputs = footprint.taps(output);
  const double centre = footprint.centre(output);
  const double shrink = 1.0 / footprint.stretch;
  double total = 0.0;
  for (int input = inputs.begin; input < inputs.end; ++input) {
    total += exact_.emplace_back(weight_at((input - centre + 0.5) * shrink, scaling.filter));
  }
  for (double& weight : std::span(exact_).last(inputs.length()))
    weight /= total != 0.0 ? total : 1.0;
  return inputs;
}

void Weights::compute(Scaling scaling, Range window) {
  const int origin = Footprint(scaling).taps(window.begin).begin;
  taps.clear();
  exact_.clear();
  for (int output = window.begin; output < window.end; ++output) {
    taps.push_back(add_exact(scaling, output).shifted(-origin));
  }
  values.resize(exact_.size());

  int bits = kWeightBits;
  if (scaling.library == Library::torch) {  // The largest weight of the whole axis decides.
    for (int output = 0; output < scaling.to; ++output) {
      if (output < window.begin || output >= window.end) add_exact(scaling, output);
    }
    const double largest = std::ranges::max(exact_);
    for (bits = 0; bits < kWeightBits && 0.5 + largest * (2 << bits) < (1 << 15);) ++bits;
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double scaled = exact_[i] * (1 << bits);
    values[i] = static_cast<std::int32_t>(scaled + std::copysign(0.5, scaled))
                << (kWeightBits - bits);
  }
  // Rounding adds at most half of its last bit to each weight.
  const int most_taps = std::ranges::max(taps, {}, &Range::length).length();
  may_overshoot = reach_of(scaling.filter) > 1 || most_taps >= (1 << bits) / 255;
}

}  // namespace ringloader
