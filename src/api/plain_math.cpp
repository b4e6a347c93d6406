// What stands in for torch's functions where there is no libtorch.
#include <numeric>

#include "ringloader/detail/epoch.h"

namespace ringloader::detail {

std::vector<float> plain_linspace(double start, double end, int count) {
  const auto first = static_cast<float>(start);
  const auto last = static_cast<float>(end);
  const float step = count > 1 ? (last - first) / static_cast<float>(count - 1) : 0;
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) {
    values[i] = i < count / 2 ? std::fma(step, static_cast<float>(i), first)
                              : std::fma(step, static_cast<float>(i + 1 - count), last);
  }
  return values;
}

std::vector<float> plain_gaussian(int length, double sigma) {
  const double half = (length - 1) / 2.0;
  std::vector<float> weights = plain_linspace(-half, half, length);
  for (float& weight : weights) {
    const float distance = weight / static_cast<float>(sigma);
    weight = std::exp(-0.5F * (distance * distance));
  }
  const float sum = std::accumulate(weights.begin(), weights.end(), 0.0F);
  for (float& weight : weights) weight /= sum;
  return weights;
}

}  // namespace ringloader::detail
