#include "augment/affine.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

namespace ringloader {
namespace {

using Map = std::array<double, 8>;

double radians(double degrees) { return degrees * (std::numbers::pi / 180); }

/// From the output to the input. v1 and v2 group the same terms differently.
Map inverse_of(const Affine& affine, Point centre, bool v2) {
  const double turn = radians(affine.degrees);
  const double slant = std::tan(radians(affine.shear[0]));
  const double lean = radians(affine.shear[1]);
  const double a = std::cos(turn - lean) / std::cos(lean);
  const double c = std::sin(turn - lean) / std::cos(lean);
  const double b = v2 ? -(a * slant + std::sin(turn))
                      : -std::cos(turn - lean) * slant / std::cos(lean) - std::sin(turn);
  const double d = v2 ? std::cos(turn) - c * slant
                      : -std::sin(turn - lean) * slant / std::cos(lean) + std::cos(turn);
  Map map{d / affine.scale, -b / affine.scale, 0, -c / affine.scale, a / affine.scale, 0};
  const double x = centre[0] + affine.shift[0];
  const double y = centre[1] + affine.shift[1];
  for (const std::size_t axis : {0, 1}) {
    double* row = &map[3 * axis];
    row[2] = v2 ? centre[axis] - row[0] * x - row[1] * y : row[0] * -x + row[1] * -y + centre[axis];
  }
  return map;
}

/// Python's `round(value, 15)`.
double rounded(double value) {
  std::array<char, 32> text{};
  const char* end =
      std::to_chars(text.begin(), text.end(), value, std::chars_format::fixed, 15).ptr;
  std::from_chars(text.data(), end, value);
  return value;
}

/// False unless the libraries only transpose the image.
bool add_quarter_turns(Recipe& recipe, double degrees, bool expand) {
  const Size size = recipe.size();
  const double height = size.height;
  const double width = size.width;
  if (degrees == 180) {
    add_warp(recipe, {.map = {-1, 0, width, 0, -1, height}}, size);
  } else if ((degrees == 90 || degrees == 270) && (expand || height == width)) {
    const Map map = degrees == 90 ? Map{0, -1, width, 1, 0, 0} : Map{0, 1, 0, -1, 0, height};
    add_warp(recipe, {.map = map}, {size.width, size.height});
  } else {
    return degrees == 0;
  }
  return true;
}

void rotate_as_pillow(Recipe& recipe, double degrees, Point centre, bool expand,
                      const Brush& brush) {
  const double cosine = rounded(std::cos(-radians(degrees)));
  const double sine = rounded(std::sin(-radians(degrees)));
  Map map{cosine, sine, 0, -sine, cosine, 0};
  const auto mapped = [&](double x, double y) {
    return Point{map[0] * x + map[1] * y + map[2], map[3] * x + map[4] * y + map[5]};
  };
  const Point origin = mapped(-centre[0], -centre[1]);
  map[2] = origin[0] + centre[0];
  map[5] = origin[1] + centre[1];

  Size size = recipe.size();
  if (expand) {
    const auto [height, width] = size;
    const std::array corners{mapped(0, 0), mapped(width, 0), mapped(width, height),
                             mapped(0, height)};
    const auto extent = [&](std::size_t axis) {
      const auto [least, most] =
          std::ranges::minmax(corners, {}, [=](Point at) { return at[axis]; });
      return std::ceil(most[axis]) - std::floor(least[axis]);
    };
    size = checked_size(extent(1), extent(0));
    const Point moved = mapped(-(size.width - width) / 2.0, -(size.height - height) / 2.0);
    map[2] = moved[0];
    map[5] = moved[1];
  }
  add_warp(recipe, {map, false, Library::pillow, brush}, size);
}

Point middle_of(Size size) { return {size.width * 0.5, size.height * 0.5}; }

}  // namespace

void add_warp(Recipe& recipe, const Warp& warp, Size output) {
  const Size input = recipe.size();
  if (warp.is_enormous(output) || std::max(input.height, input.width) >= 32768) {
    throw DegenerateImage("a transform maps the image to enormous coordinates");
  }
  recipe.add(WarpStep{warp, output});
}

void add_affine(Recipe& recipe, const Affine& affine, const Style& style) {
  const Point middle = middle_of(recipe.size());
  Point centre = affine.centre.value_or(middle);
  const Library library = style.medium.library;
  if (library == Library::torch) centre = {centre[0] - middle[0], centre[1] - middle[1]};
  add_warp(recipe, {inverse_of(affine, centre, style.v2), false, library, style.brush},
           recipe.size());
}

void add_rotation(Recipe& recipe, double degrees, std::optional<Point> centre, bool expand,
                  const Style& style) {
  degrees = std::fmod(degrees, 360);
  if (degrees < 0) degrees += 360;
  if (!centre && add_quarter_turns(recipe, degrees, expand)) return;
  if (style.medium.library == Library::torch) {
    add_affine(recipe, {.degrees = -degrees, .centre = centre}, style);
  } else {
    rotate_as_pillow(recipe, degrees, centre.value_or(middle_of(recipe.size())), expand,
                     style.brush);
  }
}

Transform random_rotation(Bounds degrees, std::optional<Point> centre, bool expand,
                          const Style& style) {
  return [=](Draws draws, Recipe& recipe) {
    add_rotation(recipe, draws.stream.uniform(degrees, style.uniform), centre, expand, style);
  };
}

Transform random_affine(const RandomAffineOptions& options, const Style& style) {
  return [=](Draws draws, Recipe& recipe) {
    const auto draw = [&](Bounds bounds) -> double {
      return draws.stream.uniform(bounds, style.uniform);
    };
    Affine affine{.degrees = draw(options.degrees), .centre = options.centre};
    if (const auto& shares = options.translate) {
      const auto across = static_cast<float>((*shares)[0] * recipe.size().width);
      const auto down = static_cast<float>((*shares)[1] * recipe.size().height);
      affine.shift = {std::nearbyint(draw({-across, across})), std::nearbyint(draw({-down, down}))};
    }
    if (options.scale) affine.scale = draw(*options.scale);
    for (std::size_t axis = 0; axis < options.shears.size(); ++axis) {
      affine.shear.at(axis) = draw(options.shears[axis]);
    }
    add_affine(recipe, affine, style);
  };
}

View WarpStep::apply(View in, const Window& window, Scratch& scratch) const {
  const View out = scratch.next_image(size);
  warp(in, how, out);
  return out.part(window.wanted);
}

}  // namespace ringloader
