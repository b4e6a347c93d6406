#include "image/blur.h"

#include "augment/transforms.h"

namespace ringloader {

Transform gaussian_blur(Size radius, std::array<float, 2> sigma, UniformRule uniform) {
  return [=](Draws draws, Recipe& recipe) {
    if (radius.height >= recipe.size().height || radius.width >= recipe.size().width) {
      throw DegenerateImage("the image is too small for the blur's kernel");
    }
    recipe.add(BlurStep{radius, draws.stream.uniform(sigma, uniform)});
  };
}

View BlurStep::apply(View in, const Window& window, Scratch& scratch) const {
  const View out = scratch.next_image(in.size);
  blur(in, radius, sigma, out, scratch.strips);
  return out.part(window.wanted);
}

}  // namespace ringloader
