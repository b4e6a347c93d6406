#include "jpeg_check.h"

#include "image/codecs.h"

namespace ringloader::testing {

Outcome JpegCheck::compare(Bytes file, Rect region) {
  const auto info = probe_jpeg(file);
  if (!info || info->size.area() > 4'000'000) return Outcome::declined;
  const auto within = [](Range range, int length) {
    return Range{std::min(range.begin, length - 1), std::min(range.end, length)};
  };
  region = {within(region.rows, info->size.height), within(region.columns, info->size.width)};

  std::optional<View> whole;
  std::vector<std::uint64_t> index;
  Outcome outcome = Outcome::equal;
  for (int way = 0; way < 3; ++way) {
    const auto ours = decoder_.decode(file, region, {index, way == 1}, ours_);
    if (way == 1) index.assign(decoder_.new_index().begin(), decoder_.new_index().end());
    if (!ours) {
      outcome = Outcome::declined;
      continue;
    }
    try {
      if (!whole) whole = decode_any_jpeg(file, theirs_);
    } catch (const Undecodable&) {
      return Outcome::different;
    }
    if (pixels_of(*ours) != pixels_of(whole->part(region))) return Outcome::different;
  }
  return outcome;
}

Picture textured(Size size, Choices& choose) {
  Picture picture(size, choose.between(0, 1000));
  std::minstd_rand noise(choose.between(1, 1000));
  for (int top = 0, bottom = 0; top < size.height; top = bottom) {
    bottom = std::min(top + choose.between(1, 40), size.height);
    const int kind = choose.between(0, 3);
    const Pixel mask = 0x010101U * ((2U << choose.between(0, 7)) - 1);
    for (int y = top; y < bottom; ++y) {
      for (Pixel& pixel : std::span(picture.view.row(y), size.width)) {
        const auto random = static_cast<Pixel>(noise());
        if (kind == 0) pixel = mask;
        if (kind == 1) pixel = random & mask;
        if (kind == 2) pixel = (random & 0x010101) * 255;
      }
    }
  }
  return picture;
}

}  // namespace ringloader::testing
