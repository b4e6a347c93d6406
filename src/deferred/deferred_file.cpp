#include "deferred/deferred_file.h"

#include <algorithm>

namespace ringloader {

DeferredFile::~DeferredFile() {
  if (uses_ > 0) Renderer::of_this_thread().expects_views = uses_ > 1;
}

std::optional<Rendered> DeferredFile::decode(const CachedPrefix& steps, Rect wanted) {
  const Size size = steps.output(image_.info.size);
  CachedPrefix all = steps;
  const bool is_part = wanted.size() != size;
  if (is_part && all.count < all.steps.size()) all.steps[all.count++] = CropStep{wanted};
  // Whether a step is random shows only when the file comes again.
  const std::size_t fixed = reader_.cache ? reader_.cache->repeated_steps(image_.digest, all) : 0;

  Recipes recipes{Recipe(image_.info.size)};
  Recipe& recipe = recipes.front();
  for (std::size_t at = 0; at < steps.count; ++at) {
    std::visit([&](const auto& kind) { recipe.add(kind); }, steps.steps[at]);
    recipe.end_transform(at >= fixed);
  }
  if (is_part) recipe.add(CropStep{wanted});
  recipe.end_transform(steps.count >= fixed);

  Renderer& renderer = Renderer::of_this_thread();
  Stopwatch watch;
  const auto source = reader_.pixels({}, image_, recipes, renderer.workspace);
  renderer.times.decode += watch.lap();
  if (!source) return std::nullopt;
  return renderer.keep(recipe.render(source->view, renderer.workspace.scratch), wanted);
}

Rendered DeferredFile::decode_all() {
  const std::scoped_lock guard(lock_);
  if (whole_.memory) return whole_;
  const Rect all = Rect::whole(image_.info.size);
  std::optional<Rendered> decoded = decode({}, all);
  if (!decoded) {
    decoded = Rendered::blank(all);
    last_resort_(image_.file.bytes(), decoded->view);
  }
  image_.file = Buffer();
  return whole_ = *decoded;
}

std::optional<Rendered> DeferredFile::render_alone(const CachedPrefix& steps, Rect wanted) {
  const std::scoped_lock guard(lock_);
  if (uses_ > 0 || whole_.memory || Renderer::of_this_thread().expects_views) return std::nullopt;
  ++uses_;
  std::optional<Rendered> result = decode(steps, wanted);
  if (result && steps.count == 0 && wanted.size() == image_.info.size) whole_ = *result;
  return result;
}

std::optional<OpenedFile> open_deferred(Bytes contents, const ImageReader& reader,
                                        LastResort last_resort) {
  Renderer& renderer = Renderer::of_this_thread();
  const auto file = std::make_shared<DeferredFile>(reader, std::move(last_resort));
  OpenImage& image = file->image_;
  std::ranges::copy(contents, image.file.reset(contents.size()));
  if (!reader.open_given(image, renderer.times)) return std::nullopt;
  const Size size = image.info.size;
  if (std::max(size.height, size.width) > DeferredImage::kLongestSide) return std::nullopt;

  // Damage behind a sound header makes libjpeg warn, and never fail.
  const bool is_safe = (image.found.index != nullptr && image.found.index->has_info()) ||
                       image.found.pixels != nullptr ||
                       renderer.workspace.jpeg.has_sound_header(contents);
  if (!is_safe) {
    const std::optional<Rendered> whole = file->decode({}, Rect::whole(size));
    if (!whole) return std::nullopt;
    file->whole_ = *whole;
    image.file = Buffer();
  }
  const auto compute = [file](Rect wanted) {
    if (std::optional<Rendered> part = file->render_alone({}, wanted)) return *part;
    ++file->uses_;
    return file->decode_all().part(wanted);
  };
  // Each use has to come here to be counted, so this image keeps nothing for itself.
  return OpenedFile{DeferredImage::without_memory(size, compute, {file, {}}), image.info.channels,
                    !is_safe};
}

}  // namespace ringloader
