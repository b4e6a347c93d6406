#include "image/blur.h"

#include "augment/transforms.h"

namespace ringloader {

Transform gaussian_blur(Size kernel, Bounds sigma, const Style& style) {
  return [=](Draws draws, Recipe& recipe) {
    const auto [height, width] = recipe.size();
    if (kernel.height / 2 >= height || kernel.width / 2 >= width) {
      throw DegenerateImage("the image is too small for the blur's kernel");
    }
    Query query{Query::Kind::blur, {draws.stream.uniform(sigma, style.uniform)}};
    for (const int number : {style.v2 ? 2 : 1, kernel.height, kernel.width,
                             style.medium.is_grey ? 1 : 3, height, width}) {
      query.arguments.push_back(number);
    }
    const Answer& weights = draws.ask(std::move(query));
    const auto middle = weights.begin() + kernel.height;
    recipe.add(BlurStep{{weights.begin(), middle}, {middle, weights.end()}});
  };
}

View BlurStep::apply(View in, const Window& window, Scratch& scratch) const {
  const View out = scratch.next_image(in.size);
  blur(in, {down, across}, out, scratch.strips);
  return out.part(window.wanted);
}

}  // namespace ringloader
