// What the core and the libtorch front end need of each other.
#pragma once

#include <cmath>
#include <functional>
#include <string>

#include "ringloader/array.h"

namespace ringloader::detail {

/// What only torch knows. The defaults stand in for it.
struct TorchHooks {
  std::function<float(float)> exp = [](double x) { return static_cast<float>(std::exp(x)); };
  std::function<float(float)> log = [](double x) { return static_cast<float>(std::log(x)); };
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

  /// It uses a batch up, also when it throws.
  Arrays next();

 private:
  std::shared_ptr<State> state_;
};

}  // namespace ringloader::detail
