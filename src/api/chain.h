// Turns a public Transform into the pipeline's chain.
#pragma once

#include "augment/chain.h"
#include "ringloader/loader.h"

namespace ringloader::detail {

/// What a step may depend on.
struct Context {
  const TorchHooks& hooks;
  Pillow pillow;
  int channels;                                       ///< Of the image that it gets.
  std::variant<Pixel, std::size_t> erased = Pixel{};  ///< What an erasing step writes.
};

struct TransformStep {
  enum class Kind : std::uint8_t { pixels, flip, erase, to_tensor, normalize, cast };
  Kind kind{};
  std::function<Transform(Context)> make = {};
  std::vector<float> values = {};  ///< The means, or what is erased to.
  std::vector<float> deviation = {};
  int channels = 0;  ///< If it sets their number.
  DType dtype = DType::float32;
};

struct TypedChain {
  Chain chain;
  DType dtype{};
};

/// Throws std::invalid_argument unless the steps suit images of that many channels, in their order.
TypedChain make_chain(const transforms::Transform& transform, int channels,
                      const TorchHooks& hooks = {}, Pillow pillow = {});

TorchMath torch_math_of(const TorchHooks& hooks);

}  // namespace ringloader::detail
