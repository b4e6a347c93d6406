#include "image/normalize.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/normalize.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

void normalize_kernel(std::span<const float> in, std::span<const float> means,
                      std::span<const float> deviations, float* HWY_RESTRICT out) {
  constexpr std::size_t kPeriod = 48;  // Of whole vectors and whole pixels.
  constexpr std::size_t kAhead = 512;
  std::array<float, kPeriod> mean{};
  std::array<float, kPeriod> deviation{};
  for (std::size_t i = 0; i < kPeriod; ++i) {
    mean[i] = means[i % means.size()];
    deviation[i] = deviations[i % means.size()];
  }
  std::size_t at = 0;
  for (; at + kPeriod <= in.size(); at += kPeriod) {
    for (std::size_t i = 0; i < kPeriod; i += 16) {
      __builtin_prefetch(out + std::min(at + i + kAhead, in.size()), 1);
    }
    for (std::size_t i = 0; i < kPeriod; ++i) out[at + i] = (in[at + i] - mean[i]) / deviation[i];
  }
  for (std::size_t i = 0; at < in.size(); ++at, ++i) out[at] = (in[at] - mean[i]) / deviation[i];
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(normalize_kernel);

void normalize(std::span<const float> in, std::span<const float> means,
               std::span<const float> deviations, bool is_interleaved, float* out) {
  const auto kernel = HWY_DYNAMIC_DISPATCH(normalize_kernel);
  if (is_interleaved) return kernel(in, means, deviations, out);
  const std::size_t plane = in.size() / means.size();
  for (std::size_t at = 0; at < means.size(); ++at) {
    kernel(in.subspan(at * plane, plane), means.subspan(at, 1), deviations.subspan(at, 1),
           out + at * plane);
  }
}

}  // namespace ringloader
#endif
