#include <algorithm>
#include <cmath>

#include "augment/affine.h"

namespace ringloader {
namespace {

constexpr std::size_t kUnknowns = 8;
using Corners = std::array<Point, 4>;
using Equations = std::array<std::array<long double, kUnknowns + 1>, kUnknowns>;

Equations equations_for(const Corners& corners, const Corners& moved) {
  Equations rows{};
  for (std::size_t i = 0; i < corners.size(); ++i) {
    const auto [u, v] = corners[i];
    const auto [x, y] = moved[i];
    rows[2 * i] = {x, y, 1, 0, 0, 0, -u * x, -u * y, u};
    rows[2 * i + 1] = {0, 0, 0, x, y, 1, -v * x, -v * y, v};
  }
  return rows;
}

/// torchvision rounds LAPACK's solution to floats. Empty if LAPACK's errors could change those, as
/// they do for each coefficient that is truly zero.
std::optional<std::array<double, kUnknowns>> solve(Equations rows, long double error = 1e-13L) {
  std::array<long double, kUnknowns> norms{};
  for (std::size_t column = 0; column < kUnknowns; ++column) {
    for (const auto& row : rows) norms[column] = std::hypot(norms[column], row[column]);
    if (norms[column] == 0) return std::nullopt;
    for (auto& row : rows) row[column] /= norms[column];
  }
  long double least_pivot = 1;
  for (std::size_t column = 0; column < kUnknowns; ++column) {
    const auto size = [=](const auto& row) { return std::abs(row[column]); };
    std::swap(rows[column], *std::ranges::max_element(std::span(rows).subspan(column), {}, size));
    const auto pivot = rows[column];
    least_pivot = std::min(least_pivot, size(pivot));
    if (least_pivot < 1e-6L) return std::nullopt;
    for (std::size_t other = 0; other < kUnknowns; ++other) {
      const long double share = (rows[other][column] - (other == column ? 1 : 0)) / pivot[column];
      for (std::size_t i = 0; i <= kUnknowns; ++i) rows[other][i] -= share * pivot[i];
    }
  }
  long double largest = 0;
  for (const auto& row : rows) largest = std::max(largest, std::abs(row.back()));
  const long double doubt = error * largest / least_pivot;  // Hundreds of ulps of a double.

  std::array<double, kUnknowns> solution{};
  for (std::size_t i = 0; i < kUnknowns; ++i) {
    solution[i] = static_cast<float>((rows[i].back() - doubt) / norms[i]);
    if (solution[i] != static_cast<float>((rows[i].back() + doubt) / norms[i])) return std::nullopt;
  }
  return solution;
}

}  // namespace

Answer nearest_perspective(const std::vector<double>& points) {
  std::array<Corners, 2> both{};
  for (std::size_t i = 0; i < points.size(); ++i) both.at(i / 8)[i / 2 % 4][i % 2] = points[i];
  const auto solution = solve(equations_for(both[0], both[1]), 0);
  return solution ? Answer(solution->begin(), solution->end()) : Answer();
}

Transform distort_perspective(double distortion, const Style& style) {
  return [=](Draws draws, Recipe& recipe) {
    const Size size = recipe.size();
    const double right = size.width - 1;
    const double bottom = size.height - 1;
    const Corners corners{{{0, 0}, {right, 0}, {right, bottom}, {0, bottom}}};
    const auto inwards = [&](int length, bool from_the_end) {
      const int half = length / 2;
      const int choices = static_cast<int>(distortion * half) + 1;
      return static_cast<double>(draws.stream.below(choices) +
                                 (from_the_end ? length - choices : 0));
    };
    Corners moved{};
    for (std::size_t i = 0; i < moved.size(); ++i) {
      moved[i] = {inwards(size.width, i == 1 || i == 2), inwards(size.height, i >= 2)};
    }

    Warp warp{{}, true, style.medium.library, style.brush};
    if (const auto solution = solve(equations_for(corners, moved))) {
      warp.map = *solution;
    } else {
      Query query{Query::Kind::perspective};
      for (const Corners& points : {corners, moved}) {
        for (const Point point : points)
          query.arguments.insert(query.arguments.end(), point.begin(), point.end());
      }
      std::copy_n(draws.ask(std::move(query)).begin(), kUnknowns, warp.map.begin());
    }
    add_warp(recipe, warp, size);
  };
}

}  // namespace ringloader
