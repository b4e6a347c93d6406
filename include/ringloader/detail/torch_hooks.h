// Tells the core how this libtorch rounds, where builds differ.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <sys/syscall.h>
#include <torch/types.h>
#include <unistd.h>

#include "ringloader/detail/epoch.h"

namespace ringloader::detail {

template <typename Stream = c10::Stream>
constexpr bool kKnowsOfCaptures = requires(const Stream& stream) { stream.is_capturing(); };

template <typename Stream>
bool is_capturing(const Stream& stream) {
  if constexpr (kKnowsOfCaptures<Stream>) return stream.is_capturing();
  return false;
}

inline c10::Stream current_cuda_stream(c10::DeviceIndex index = -1) {
  const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
  return cuda.getStream(index < 0 ? cuda.getDevice() : at::Device(at::kCUDA, index));
}

template <typename Number>
std::vector<Number> numbers_of(const at::Tensor& floats) {
  const at::Tensor dense = floats.contiguous();
  return {dense.data_ptr<float>(), dense.data_ptr<float>() + dense.numel()};
}

inline std::vector<double> solve_perspective(const std::vector<double>& points) {
  std::vector<double> rows;
  for (std::size_t i = 0; i < 8; i += 2) {
    const double u = points[i], v = points[i + 1], x = points[8 + i], y = points[9 + i];
    rows.insert(rows.end(), {x, y, 1, 0, 0, 0, 0 - u * x, 0 - u * y});
    rows.insert(rows.end(), {0, 0, 0, x, y, 1, 0 - v * x, 0 - v * y});
  }
  const at::Tensor matrix = at::tensor(rows, at::kDouble);
  const at::Tensor corners = at::tensor(points, at::kDouble).slice(0, 0, 8);
  try {
    const auto solved = at::linalg_lstsq(matrix.view({8, 8}), corners, {}, "gels");
    return numbers_of<double>(std::get<0>(solved).to(at::kFloat));
  } catch (const c10::Error&) {  // The points lie on a line.
    return {};
  }
}

inline TorchHooks measure_torch() {
  const auto floats = at::TensorOptions(at::kFloat);
  TorchHooks hooks;
  hooks.exp = [=](float x) { return at::exp(at::full({1}, x, floats)).item<float>(); };
  hooks.log = [=](float x) { return at::log(at::full({1}, x, floats)).item<float>(); };
  hooks.linspace = [=](double start, double end, int count) {
    return numbers_of<float>(at::linspace(start, end, count, floats));
  };
  hooks.gaussian = [=](int length, double sigma) {
    const double half = (length - 1) / 2.0;
    const at::Tensor bell =
        at::exp(-0.5 * (at::linspace(-half, half, length, floats) / sigma).pow(2));
    return numbers_of<float>(bell / bell.sum());
  };
  hooks.perspective = solve_perspective;

  const at::Generator scaled = at::detail::createCPUGenerator(0);
  const at::Generator plain = at::detail::createCPUGenerator(0);
  const auto draw = [&](const at::Generator& generator, float low, float high) {
    return at::empty({1}, floats).uniform_(low, high, generator).item<float>();
  };
  constexpr int kDraws = 64;
  for (int i = 0; i < kDraws; ++i) {
    constexpr float kLow = 0.08F;
    hooks.uniform_is_fused &= draw(scaled, kLow, 1) == std::fma(draw(plain, 0, 1), 1 - kLow, kLow);
  }
  const float above_one = std::nextafter(1.0F, 2.0F);  // Half of all draws round up to it.
  for (int i = 0; i < kDraws; ++i) hooks.uniform_is_half_open &= draw(scaled, 1, above_one) == 1;
  return hooks;
}

inline TorchHooks torch_hooks(std::optional<int> cuda_device) {
  static const TorchHooks measured = measure_torch();
  TorchHooks hooks = measured;
  hooks.may_be_capturing = [index = static_cast<c10::DeviceIndex>(cuda_device.value_or(-1))] {
    if (syscall(SYS_gettid) != getpid()) return true;  // The main thread may be, unseen from here.
    const c10::Stream stream = current_cuda_stream(index);
    // To ask would create a context.
    return at::detail::getCUDAHooks().hasPrimaryContext(stream.device_index()) &&
           is_capturing(stream);
  };
  return hooks;
}

}  // namespace ringloader::detail
