// Turns a public Transform into the pipeline's chain.
#pragma once

#include "augment/chain.h"
#include "ringloader/loader.h"

namespace ringloader::detail {

/// What a step may depend on.
struct Libraries {
  const TorchHooks& hooks;
  Pillow pillow;
};

struct TransformStep {
  enum class Kind : std::uint8_t { geometry, flip, to_tensor, normalize };
  Kind kind{};
  std::function<Transform(Libraries)> make = {};
  std::vector<float> mean = {};
  std::vector<float> deviation = {};
};

/// Throws std::invalid_argument unless the steps suit images of that many channels, in their order.
ValueTable value_table(const transforms::Transform& transform, int channels);

Chain make_chain(const transforms::Transform& transform, int channels, Libraries libraries);

/// The C++ transforms put no query but that for `exp`.
inline TorchMath torch_math_of(const TorchHooks& hooks) {
  return [&hooks](const Query& query) -> Answer {
    return {hooks.exp(static_cast<float>(query.arguments[0]))};
  };
}

inline DType dtype_of(const Chain& chain) {
  return chain.tables[0].element_size == 1 ? DType::uint8 : DType::float32;
}

}  // namespace ringloader::detail
