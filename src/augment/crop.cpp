#include <algorithm>
#include <cmath>
#include <string>

#include "augment/transforms.h"

namespace ringloader {
namespace {

void add_padding(Recipe& recipe, PadStep pad) {
  if (pad.padding == Padding{}) return;
  const Size size = recipe.size();
  checked_size(static_cast<double>(size.height) + pad.padding.top + pad.padding.bottom,
               static_cast<double>(size.width) + pad.padding.left + pad.padding.right);
  const Padding sides = pad.padding;
  const bool reflects = pad.mode == PadMode::reflect || pad.mode == PadMode::symmetric;
  if (reflects && !pad.may_reflect_twice &&
      (std::max(sides.top, sides.bottom) >= size.height ||
       std::max(sides.left, sides.right) >= size.width)) {
    throw DegenerateImage("an image is too small to be reflected that far");
  }
  recipe.add(pad);
}

/// What `pad_if_needed` adds: the whole shortfall, on both sides.
void pad_for_crop(Recipe& recipe, const RandomCropOptions& options) {
  PadStep pad = options.pad;
  const Size padded = pad.output(recipe.size());
  const int rows = options.pad_if_needed ? std::max(options.size.height - padded.height, 0) : 0;
  const int columns = options.pad_if_needed ? std::max(options.size.width - padded.width, 0) : 0;
  if (options.v2) {
    const Padding given = pad.padding;
    pad.padding = {given.left + columns, given.top + rows, given.right + columns,
                   given.bottom + rows};
  } else {  // Reflecting twice differs from reflecting once by the sum.
    add_padding(recipe, pad);
    pad.padding = {columns, rows, columns, rows};
  }
  add_padding(recipe, pad);
}

}  // namespace

Transform fixed_padding(const PadStep& pad) {
  return [=](Draws /*draws*/, Recipe& recipe) { add_padding(recipe, pad); };
}

Transform center_crop(Size size) {
  return [=](Draws /*draws*/, Recipe& recipe) {
    const int rows = std::max(size.height - recipe.size().height, 0);
    const int columns = std::max(size.width - recipe.size().width, 0);
    add_padding(recipe, {.padding = {columns / 2, rows / 2, (columns + 1) / 2, (rows + 1) / 2}});
    const auto centred = [](int length, int total) {
      const auto begin = static_cast<int>(std::nearbyint((total - length) / 2.0));
      return Range{begin, begin + length};
    };
    recipe.add(CropStep{
        {centred(size.height, recipe.size().height), centred(size.width, recipe.size().width)}});
  };
}

Transform random_crop(const RandomCropOptions& options) {
  return [=](Draws draws, Recipe& recipe) {
    pad_for_crop(recipe, options);
    const Size image = recipe.size();
    const Size crop = options.size;
    if (image.height < crop.height || image.width < crop.width) {
      throw UnsuitableImage("Required crop size " + to_string(crop) +
                            " is larger than input image size " + to_string(image));
    }
    if (image == crop) return;
    const auto placed = [&](int length, int total) {
      const int begin = options.v2 && length == total ? 0 : draws.stream.below(total - length + 1);
      return Range{begin, begin + length};
    };
    const Range rows = placed(crop.height, image.height);
    recipe.add(CropStep{{rows, placed(crop.width, image.width)}});
  };
}

Rect CropStep::needs(Size /*input*/, Rect wanted) const {
  return {wanted.rows.shifted(rect.rows.begin), wanted.columns.shifted(rect.columns.begin)};
}

View CropStep::apply(View in, const Window& /*window*/, Scratch& /*scratch*/) { return in; }

}  // namespace ringloader
