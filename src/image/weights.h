// The weights of a separable resize, along one axis.
//
// They are computed in double precision, in Pillow's order of operations, and rounded to 22
// fractional bits, or for torch to as many as fit in 16. A fused multiply-add here would change
// pixels.
#pragma once

#include <cstdint>
#include <vector>

#include "image/view.h"

namespace ringloader {

enum class Filter : std::uint8_t { nearest, bilinear, bicubic, box, hamming, lanczos };

constexpr int kWeightBits = 22;

/// The part of an axis that is resized. By default, all of it.
struct Extent {
  float begin = 0;
  float end = 0;
  bool operator==(const Extent&) const = default;
};

/// One axis of a resize: `from` pixels become `to`.
struct Scaling {
  int from = 0;
  int to = 0;
  Filter filter = Filter::bilinear;
  Library library = Library::pillow;
  Extent extent = {};

  [[nodiscard]] Extent bounds() const {
    return extent == Extent{} ? Extent{0, static_cast<float>(from)} : extent;
  }
  [[nodiscard]] bool changes_nothing() const {
    return from == to && bounds() == Extent{0, static_cast<float>(from)};
  }

  /// The input positions that the outputs in `window` are made from.
  [[nodiscard]] Range support(Range window) const;

  /// For the nearest filter: the input position of each output in `window`.
  void nearest_positions(Range window, std::vector<int>& positions) const;
};

struct Weights {
  /// For each output, the inputs it sums, counted from the start of the window's support.
  std::vector<Range> taps;
  /// The weights of all outputs, one after the other.
  std::vector<std::int32_t> values;
  /// Whether a sum may lie outside a byte's range.
  bool may_overshoot = false;

  /// For any filter but the nearest.
  void compute(Scaling scaling, Range window);

 private:
  /// Appends those of one output, and returns its inputs.
  Range add_exact(const Scaling& scaling, int output);

  std::vector<double> exact_;
};

}  // namespace ringloader
