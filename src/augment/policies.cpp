#include "augment/policies.h"

#include <cmath>
#include <numbers>

#include "augment/affine.h"

namespace ringloader {
namespace {

using Kind = Operation::Kind;

double magnitude_of(const Operation& operation, std::size_t place, Size image, Draws draws) {
  if (operation.magnitudes.empty()) return 0;
  if (operation.share_of_side == 0 || place == 0) return operation.magnitudes.at(place);
  const double end =
      operation.share_of_side * (operation.kind == Kind::shift_x ? image.width : image.height);
  const auto count = static_cast<double>(operation.magnitudes.size());
  const double pixels = end * static_cast<double>(place) / (count - 1);
  // Only whole pixels count, so torch's floats matter only next to an integer.
  if (std::abs(pixels - std::nearbyint(pixels)) > 1e-6 * end) return pixels;
  return draws.ask({Query::Kind::linspace, {end, count, static_cast<double>(place)}}).front();
}

void add(Recipe& recipe, const Operation& operation, double magnitude, const Style& style,
         Draws draws) {
  const auto slant = [=] { return std::atan(magnitude) * (180 / std::numbers::pi); };
  switch (operation.kind) {
    case Kind::identity:
      return;
    case Kind::shear_x:
      return add_affine(recipe, {.shear = {slant(), 0}, .centre = Point{}}, style);
    case Kind::shear_y:
      return add_affine(recipe, {.shear = {0, slant()}, .centre = Point{}}, style);
    case Kind::shift_x:
      return add_affine(recipe, {.shift = {std::trunc(magnitude), 0}}, style);
    case Kind::shift_y:
      return add_affine(recipe, {.shift = {0, std::trunc(magnitude)}}, style);
    case Kind::rotate:
      return add_rotation(recipe, magnitude, {}, false, style);
    case Kind::tone:
      return add_tone(draws, recipe,
                      {operation.tone, (operation.is_signed ? 1 : 0) + magnitude, style.medium});
  }
}

void add_with_a_random_sign(Recipe& recipe, const Operation& operation, std::size_t place,
                            const Style& style, Draws draws) {
  const double magnitude = magnitude_of(operation, place, recipe.size(), draws);
  const bool is_negative =
      operation.is_signed && (style.v2 ? draws.stream.unit() <= 0.5F : draws.stream.below(2) == 1);
  add(recipe, operation, is_negative ? -magnitude : magnitude, style, draws);
}

template <typename Items>
const auto& one_of(const Items& items, Draws draws) {
  return items[draws.stream.below(static_cast<int>(items.size()))];
}

}  // namespace

Transform trivial_augment(std::vector<Operation> operations, const Style& style) {
  return [=, operations = std::move(operations)](Draws draws, Recipe& recipe) {
    const Operation& operation = one_of(operations, draws);
    const auto count = static_cast<int>(operation.magnitudes.size());
    add_with_a_random_sign(recipe, operation, count > 0 ? draws.stream.below(count) : 0, style,
                           draws);
  };
}

Transform rand_augment(std::vector<Operation> operations, int count, std::size_t magnitude,
                       const Style& style) {
  return [=, operations = std::move(operations)](Draws draws, Recipe& recipe) {
    for (int i = 0; i < count; ++i) {
      add_with_a_random_sign(recipe, one_of(operations, draws), magnitude, style, draws);
    }
  };
}

Transform auto_augment(std::vector<Operation> operations,
                       std::vector<std::array<PolicyStep, 2>> policies, const Style& style) {
  return [=, operations = std::move(operations), policies = std::move(policies)](Draws draws,
                                                                                 Recipe& recipe) {
    const std::array<PolicyStep, 2>& policy = one_of(policies, draws);
    if (style.v2) {
      for (const PolicyStep& step : policy) {
        if (draws.stream.unit() > step.probability) continue;
        add_with_a_random_sign(recipe, operations.at(step.operation), step.magnitude, style, draws);
      }
      return;
    }
    const std::array chances{draws.stream.unit(), draws.stream.unit()};
    const std::array signs{draws.stream.below(2), draws.stream.below(2)};
    for (std::size_t i = 0; i < policy.size(); ++i) {
      if (chances[i] > policy[i].probability) continue;
      const Operation& operation = operations.at(policy[i].operation);
      const double magnitude = magnitude_of(operation, policy[i].magnitude, recipe.size(), draws);
      add(recipe, operation, operation.is_signed && signs[i] == 0 ? -magnitude : magnitude, style,
          draws);
    }
  };
}

}  // namespace ringloader
