#include "pipeline/image_reader.h"

#include <algorithm>
#include <new>

namespace ringloader {
namespace {

/// A longer file is left to the fallback decoder, which looks at the header before it reads on.
constexpr std::size_t kLongestFile = std::size_t{256} << 20;

/// The steps that all views begin with, up to where the image is smallest. Those of pixels that
/// were kept before count too, or two uses of one file would replace each other's for ever.
CachedPrefix best_prefix(const Recipes& recipes, const OpenImage& image) {
  const Size source = image.info.size;
  const CacheEntry* const before = image.found.pixels;
  CachedPrefix shared = before != nullptr ? before->prefix : recipes.front().prefix();
  for (const Recipe& recipe : recipes) shared.count = shared.shared_with(recipe.prefix());
  CachedPrefix best = shared;
  while (shared.count-- > 0) {
    if (shared.output(source).area() < best.output(source).area()) best = shared;
  }
  return best;
}

bool all_begin_with(const Recipes& recipes, const CachedPrefix& prefix) {
  return std::ranges::all_of(recipes, [&](const Recipe& recipe) {
    return prefix.shared_with(recipe.prefix()) == prefix.count;
  });
}

SourcePixels from_kept(const CacheEntry& kept, Recipes& recipes, Scratch& scratch) {
  for (Recipe& recipe : recipes) {
    if (kept.prefix.count > 0) recipe = recipe.behind(kept.prefix.count);
  }
  const Rect region = trace(recipes);
  const View view = make_image(scratch.source, region.size());
  unpack(kept.pixels().from(region), view);
  return {view, region};
}

SeekIndex index_of(const OpenImage& image) {
  return image.found.index != nullptr ? image.found.index->index() : SeekIndex();
}

const CacheEntry* keep_pixels(ImageCache& cache, const ImageCache::Candidate& file,
                              const OpenImage& image, Workspace& workspace) {
  Recipe first(file.info.size);
  for (const auto& step : std::span(file.prefix.steps).first(file.prefix.count)) {
    std::visit([&](const auto& kind) { first.add(kind); }, step);
  }
  const auto source =
      decode(image.file.bytes(), file.info, first.trace(), workspace, {index_of(image)});
  return source ? cache.keep_pixels(file, first.render(*source, workspace.scratch)) : nullptr;
}

Digest digest_of(const Buffer& file) { return ringloader::digest_of(std::as_bytes(file.bytes())); }

bool accept(const DecoderLimits& limits, std::optional<ImageInfo> info, OpenImage& image) {
  if (info) image.info = *info;
  return info && info->size.area() <= limits.most_pixels &&
         std::ranges::count(limits.formats, info->format) > 0 &&
         std::ranges::count(limits.channels, info->channels) > 0;
}

}  // namespace

std::optional<View> decode(Bytes file, ImageInfo info, Rect region, Workspace& workspace,
                           BaselineDecoder::Seeking seeking) {
  Buffer& storage = workspace.scratch.source;
  const auto own = workspace.baseline.decode(file, region, seeking, storage);
  return own ? own : decode(file, info, region, storage);
}

bool ImageReader::open(const std::string& path, OpenImage& image,
                       StageTimes& times) const noexcept {
  Stopwatch watch;
  try {
    const InputFile file(path);
    const auto known = cache && file.is_open() ? cache->recall(path, file.stamp()) : std::nullopt;
    image.digest = known.value_or(Digest());
    image.found = known ? cache->find(*known) : ImageCache::Found();
    const CacheEntry* const kept = image.found.pixels;
    image.is_read = kept == nullptr && file.read(kLongestFile, image.file);
    times.read += watch.lap();
    if (kept != nullptr) return accept(limits, kept->info, image);
    if (!image.is_read || !open_given(image, times)) return false;
    if (cache) cache->memorise(path, file.stamp(), image.digest);
    return true;
  } catch (const std::bad_alloc&) {
    return false;  // The fallback decoder needs less, or reports it.
  }
}

bool ImageReader::open_given(OpenImage& image, StageTimes& times) const noexcept {
  Stopwatch watch;
  image.is_read = true;
  if (cache) image.digest = digest_of(image.file);
  image.found = cache ? cache->find(image.digest) : ImageCache::Found();
  const CacheEntry* const kept =
      image.found.pixels != nullptr ? image.found.pixels : image.found.index;
  try {
    const std::optional<ImageInfo> info = kept != nullptr ? kept->info : probe(image.file.bytes());
    times.decode += watch.lap();
    return accept(limits, info, image);
  } catch (const std::bad_alloc&) {
    return false;
  }
}

std::optional<SourcePixels> ImageReader::pixels(const std::string& path, OpenImage& image,
                                                Recipes& recipes, Workspace& workspace) const {
  const CacheEntry* kept = image.found.pixels;
  if (kept != nullptr && !all_begin_with(recipes, kept->prefix)) kept = nullptr;
  if (kept == nullptr && !image.is_read &&
      (!InputFile(path).read(kLongestFile, image.file) || digest_of(image.file) != image.digest)) {
    return std::nullopt;
  }

  ImageCache::Candidate candidate{
      image.digest, image.file.bytes().size(), image.info, {}, image.found};
  if (cache) {
    cache->count_sample(kept != nullptr || !index_of(image).empty());
    if (image.found.index != nullptr) cache->count_use(*image.found.index, false);
  }
  if (cache && kept == nullptr) {
    candidate.prefix = best_prefix(recipes, image);
    if (cache->wants_pixels(candidate)) kept = keep_pixels(*cache, candidate, image, workspace);
  }
  if (kept != nullptr) {
    cache->count_use(*kept, true);
    return from_kept(*kept, recipes, workspace.scratch);
  }

  const bool makes_index = cache && cache->wants_index(candidate);
  const Rect region = trace(recipes);
  const auto view =
      decode(image.file.bytes(), image.info, region, workspace, {index_of(image), makes_index});
  if (!view) return std::nullopt;
  if (makes_index) cache->keep_index(candidate, workspace.baseline.new_index());
  return SourcePixels{*view, region};
}

}  // namespace ringloader
