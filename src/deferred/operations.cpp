#include "deferred/operations.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "deferred/deferred_file.h"
#include "image/colour.h"
#include "image/filters.h"

namespace ringloader::deferred {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("Pillow has to take ") + what);
}

Deferred make(Size size, std::initializer_list<Deferred> inputs, DeferredImage::Compute compute,
              DeferredImage::Lineage lineage = {}) {
  int depth = 0;
  for (const Deferred& input : inputs) depth = std::max(depth, input->depth() + 1);
  return std::make_shared<DeferredImage>(size, depth, std::move(compute), std::move(lineage));
}

Deferred by_pixel(const Deferred& image, auto kernel) {
  return make(image->size(), {image}, [=](Rect wanted) {
    const Rendered in = image->render(wanted);
    Rendered out = Rendered::blank(wanted);
    kernel(in.view, out.view);
    return out;
  });
}

Rect overlap(Rect one, Rect other) {
  const auto both = [](Range first, Range second) {
    return Range{std::max(first.begin, second.begin), std::min(first.end, second.end)};
  };
  return {both(one.rows, other.rows), both(one.columns, other.columns)};
}

/// With so many more rows and columns on each side, as far as the image has them.
Rect widened(Rect rect, Size by, Size image) {
  return overlap({{rect.rows.begin - by.height, rect.rows.end + by.height},
                  {rect.columns.begin - by.width, rect.columns.end + by.width}},
                 Rect::whole(image));
}

Rect mirrored(Rect rect) { return {rect.columns, rect.rows}; }

Rendered transposition_of(const Rendered& in) {
  Rendered out = Rendered::blank(mirrored(in.rect));
  transpose(in.view, out.view);
  return out;
}

Rendered blurred_down(Rendered image, float radius, int passes) {
  for (int pass = 0; pass < passes; ++pass) {
    Rendered out = Rendered::blank(image.rect);
    box_blur_down(image.view, radius, out.view,
                  Renderer::of_this_thread().workspace.scratch.strips);
    image = std::move(out);
  }
  return image;
}

DeferredImage::Lineage lineage_after(const DeferredImage& image, const Step& step) {
  DeferredImage::Lineage lineage = image.lineage();
  CachedPrefix& prefix = lineage.steps;
  if (prefix.count == prefix.steps.size()) return {};
  if (const auto* crop = std::get_if<CropStep>(&step)) {
    prefix.steps[prefix.count++] = *crop;
  } else if (const auto* resize = std::get_if<ResizeStep>(&step)) {
    prefix.steps[prefix.count++] = *resize;
  } else {
    return {};
  }
  return lineage;
}

bool is_near(int place) { return std::abs(std::int64_t{place}) <= 1 << 24; }

}  // namespace

Deferred of_pixels(Rendered pixels) {
  const Size size = pixels.view.size;
  return make(size, {}, [pixels = std::move(pixels)](Rect) { return pixels; });
}

Deferred filled(Size size, Pixel colour) {
  return make(size, {}, [=](Rect) {
    const Rendered row = Rendered::blank(Rect::whole({1, size.width}));
    std::fill_n(row.view.data, size.width, colour);
    return Rendered{row.memory, {row.view.data, 0, size}, Rect::whole(size)};
  });
}

Deferred after(const Deferred& image, const Step& step) {
  const DeferredImage::Lineage lineage = lineage_after(*image, step);
  const Size input = image->size();
  const auto compute = [=](Rect wanted) {
    if (const std::shared_ptr<DeferredFile> file = lineage.file.lock()) {
      if (std::optional<Rendered> result = file->render_alone(lineage.steps, wanted))
        return *result;
    }
    return std::visit(
        [&](const auto& kind) {
          const Rendered in = image->render(kind.needs(input, wanted));
          Renderer& renderer = Renderer::of_this_thread();
          const View out =
              kind.apply(in.view, {input, wanted, in.rect}, renderer.workspace.scratch);
          return renderer.keep(out, wanted, in);
        },
        step);
  };
  const Size size = std::visit([&](const auto& kind) { return kind.output(input); }, step);
  return make(size, {image}, compute, lineage);
}

Deferred cropped(const Deferred& image, Rect rect) {
  require(std::ranges::all_of(
              std::array{rect.rows.begin, rect.rows.end, rect.columns.begin, rect.columns.end},
              is_near),
          "a box so far away");
  if (overlap(rect, Rect::whole(image->size())) == rect) return after(image, CropStep{rect});
  return pasted(filled(rect.size(), 0), image, -rect.rows.begin, -rect.columns.begin);
}

Deferred resized(const Deferred& image, Size size, Resampling resampling,
                 std::array<float, 4> box) {
  const auto [left, top, right, bottom] = box;
  const auto height = static_cast<float>(image->size().height);
  const auto width = static_cast<float>(image->size().width);
  require(left >= 0 && top >= 0 && left < right && top < bottom && right <= width &&
              bottom <= height && size.height > 0 && size.width > 0,
          "this box");
  const auto is_cut = [](float begin, float end, int length) {
    return begin == std::trunc(begin) && end - begin == static_cast<float>(length);
  };
  if (is_cut(left, right, size.width) && is_cut(top, bottom, size.height)) {
    const auto whole = [](float begin, float end) {
      return Range{static_cast<int>(begin), static_cast<int>(end)};
    };
    return cropped(image, {whole(top, bottom), whole(left, right)});
  }
  if (box == std::array{0.0F, 0.0F, width, height})
    return after(image, ResizeStep{size, resampling});
  if (resampling.filter != Filter::nearest) {
    // So narrow a box could lie between the pixels that a filter reaches.
    require(right - left >= 1 && bottom - top >= 1, "a box within a pixel");
    return after(image, ResizeStep{size, resampling, {top, bottom}, {left, right}});
  }
  const double across = static_cast<double>(right - left) / size.width;
  const double down = static_cast<double>(bottom - top) / size.height;
  return warped(image, size, {.map = {across, 0, left, 0, down, top}});
}

Deferred reduced(const Deferred& image, Size block, Rect part) {
  require(overlap(part, Rect::whole(image->size())) == part && block.height > 0 &&
              block.width > 0 && block.area() <= 1 << 16,
          "these blocks");
  const Deferred source = cropped(image, part);
  const Size input = source->size();
  const Size size{(input.height - 1) / block.height + 1, (input.width - 1) / block.width + 1};
  return make(size, {source}, [=](Rect wanted) {
    const Rect under{{wanted.rows.begin * block.height, wanted.rows.end * block.height},
                     {wanted.columns.begin * block.width, wanted.columns.end * block.width}};
    const Rendered in = source->render(overlap(under, Rect::whole(input)));
    Rendered out = Rendered::blank(wanted);
    reduce(in.view, block, out.view);
    return out;
  });
}

Deferred transposed(const Deferred& image) {
  return make({image->size().width, image->size().height}, {image},
              [=](Rect wanted) { return transposition_of(image->render(mirrored(wanted))); });
}

Deferred warped(const Deferred& image, Size size, const Warp& warp) {
  const std::array<double, 8>& map = warp.map;
  require(std::ranges::all_of(map, [](double entry) { return std::abs(entry) < 32768; }) &&
              !warp.is_enormous(size),
          "an enormous map");
  for (const int y : {0, size.height}) {
    for (const int x : {0, size.width}) require(map[6] * x + map[7] * y + 1 > 1e-6, "a horizon");
  }
  return make(size, {image}, [=](Rect) {
    const Rendered in = image->render();
    Rendered out = Rendered::blank(Rect::whole(size));
    ringloader::warp(in.view, warp, out.view);
    return out;
  });
}

Deferred pasted(const Deferred& ground, const Deferred& image, int top, int left) {
  require(is_near(top) && is_near(left), "a box so far away");
  return make(ground->size(), {ground, image}, [=](Rect wanted) {
    const Rect covered = overlap(wanted, Rect::at(top, left, image->size()));
    if (covered.rows.length() <= 0 || covered.columns.length() <= 0) return ground->render(wanted);
    Rendered over = image->render({covered.rows.shifted(-top), covered.columns.shifted(-left)});
    over.rect = covered;
    if (covered == wanted) return over;
    Rendered out = Rendered::blank(wanted);
    copy_pixels(ground->render(wanted).view, out.view);
    copy_pixels(over.view, out.part(covered).view);
    return out;
  });
}

Deferred blended(const Deferred& first, const Deferred& second, float share) {
  require(first->size() == second->size() && std::abs(share) < 1e6F, "this blend");
  if (share == 0 || share == 1) return share == 0 ? first : second;
  return make(first->size(), {first, second}, [=](Rect wanted) {
    const Rendered one = first->render(wanted);
    const Rendered other = second->render(wanted);
    Rendered out = Rendered::blank(wanted);
    blend(one.view, other.view, share, out.view);
    return out;
  });
}

Deferred merged(const std::array<Deferred, 3>& channels) {
  const Size size = channels[0]->size();
  require(channels[1]->size() == size && channels[2]->size() == size, "different sizes");
  return make(size, {channels[0], channels[1], channels[2]}, [=](Rect wanted) {
    const std::array in{channels[0]->render(wanted), channels[1]->render(wanted),
                        channels[2]->render(wanted)};
    Rendered out = Rendered::blank(wanted);
    merge_channels({in[0].view, in[1].view, in[2].view}, out.view);
    return out;
  });
}

Deferred channel_of(const Deferred& image, int at) {
  require(at >= 0 && at < 3, "this channel");
  return by_pixel(image, [=](View in, View out) { pick_channel(in, at, out); });
}

Deferred looked_up(const Deferred& image, const ChannelLevels& levels) {
  return by_pixel(image, [=](View in, View out) { map_levels(in, levels, out); });
}

Deferred as_hsv(const Deferred& image) { return by_pixel(image, to_hsv); }

Deferred as_rgb(const Deferred& hsv) { return by_pixel(hsv, from_hsv); }

Deferred box_blurred(const Deferred& image, float across, float down, int passes) {
  require(across >= 0 && down >= 0 && across < 1024 && down < 1024 && passes > 0 && passes < 16,
          "this blur");
  const Size reach{passes * (static_cast<int>(down) + 1), passes * (static_cast<int>(across) + 1)};
  return make(image->size(), {image}, [=](Rect wanted) {
    Rendered result = image->render(widened(wanted, reach, image->size()));
    if (across > 0)
      result = transposition_of(blurred_down(transposition_of(result), across, passes));
    return (down > 0 ? blurred_down(result, down, passes) : result).part(wanted);
  });
}

Deferred convolved(const Deferred& image, const std::array<float, 9>& weights, float offset) {
  const auto is_modest = [](float value) { return std::abs(value) < 1e6F; };
  require(std::ranges::all_of(weights, is_modest) && is_modest(offset), "these weights");
  return make(image->size(), {image}, [=](Rect wanted) {
    const Rendered in = image->render(widened(wanted, {1, 1}, image->size()));
    const Rendered out = Rendered::blank(in.rect);
    convolve(in.view, weights, offset, out.view);
    return out.part(wanted);
  });
}

}  // namespace ringloader::deferred
