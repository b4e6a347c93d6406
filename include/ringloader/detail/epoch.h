// What the core and the libtorch front end need of each other.
#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "ringloader/array.h"

namespace ringloader::detail {

RINGLOADER_API std::vector<float> plain_linspace(double start, double end, int count);
RINGLOADER_API std::vector<float> plain_gaussian(int length, double sigma);

/// What only torch knows. The defaults stand in for it.
struct TorchHooks {
  std::function<float(float)> exp = [](double x) { return static_cast<float>(std::exp(x)); };
  std::function<float(float)> log = [](double x) { return static_cast<float>(std::log(x)); };
  std::function<std::vector<float>(double, double, int)> linspace = plain_linspace;
  std::function<std::vector<float>(int, double)> gaussian = plain_gaussian;  ///< A blur's weights.
  /// The coefficients for four corners, and the four points that they go to. Empty if it has none.
  std::function<std::vector<double>(const std::vector<double>&)> perspective = {};
  bool uniform_is_fused = true;
  bool uniform_is_half_open = true;
  std::function<bool()> may_be_capturing = [] { return false; };
  std::string driver = "libcuda.so.1";
};

class RINGLOADER_API Epoch {
 public:
  struct State;
  explicit Epoch(std::shared_ptr<State> state) : state_(std::move(state)) {}

  [[nodiscard]] std::size_t remaining() const;

  /// Whether `next` would return without waiting for another thread.
  [[nodiscard]] bool is_ready() const;

  /// It uses a batch up, also when that is bad. One that `is_early` counts for the loader's state
  /// only from `hand_out` on.
  Arrays next(bool is_early = false);
  void hand_out();

 private:
  std::shared_ptr<State> state_;
};

}  // namespace ringloader::detail
