// Transforms that choose among others. v1 chooses with Python's generator, and v2 with torch's.
#include <algorithm>
#include <cmath>
#include <tuple>

#include "augment/transforms.h"

namespace ringloader {

Transform sometimes(double probability, std::vector<Transform> transforms) {
  return [=, transforms = std::move(transforms)](Draws draws, Recipe& recipe) {
    if (!(draws.stream.unit() < probability)) return;
    for (const Transform& transform : transforms) transform(draws, recipe);
  };
}

Transform in_sequence(std::vector<Transform> transforms) {
  return [transforms = std::move(transforms)](Draws draws, Recipe& recipe) {
    for (const Transform& transform : transforms) transform(draws, recipe);
  };
}

Transform in_random_order(std::vector<Transform> transforms, bool v2) {
  return [=, transforms = std::move(transforms)](Draws draws, Recipe& recipe) {
    std::vector<std::int64_t> order(transforms.size());
    v2 ? draws.stream.permute(order) : draws.stream.shuffle_as_python(order);
    for (const std::int64_t i : order) transforms[i](draws, recipe);
  };
}

Transform choice_by_python(std::vector<Transform> transforms, std::vector<double> running_totals) {
  return [transforms = std::move(transforms), totals = std::move(running_totals)](Draws draws,
                                                                                  Recipe& recipe) {
    const double point = draws.stream.unit_as_python() * totals.back();
    transforms[std::upper_bound(totals.begin(), totals.end() - 1, point) - totals.begin()](draws,
                                                                                           recipe);
  };
}

Transform choice_by_torch(std::vector<Transform> transforms, std::vector<float> weights) {
  return [transforms = std::move(transforms), weights = std::move(weights)](Draws draws,
                                                                            Recipe& recipe) {
    std::size_t chosen = 0;
    float best = -1;
    for (std::size_t i = 0; i < weights.size(); ++i) {  // As `multinomial` lets them race.
      const float speed = weights[i] / static_cast<float>(-std::log1p(-draws.stream.double_unit()));
      if (speed > best) std::tie(chosen, best) = std::pair(i, speed);
    }
    transforms[chosen](draws, recipe);
  };
}

}  // namespace ringloader
