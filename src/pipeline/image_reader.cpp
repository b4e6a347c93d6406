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

/// The recipes have been traced to `region`. They may lose their first steps.
std::optional<SourcePixels> decode_for(Recipes& recipes, Rect region, const OpenImage& image,
                                       bool makes_index, Workspace& workspace) {
  JpegDecoder& own = workspace.jpeg;
  Scratch& scratch = workspace.scratch;
  if (!own.decode_samples(image.file.bytes(), region, {index_of(image), makes_index})) {
    const auto view = decode(image.file.bytes(), image.info, region, scratch.source);
    return view ? std::optional(SourcePixels{*view, region}) : std::nullopt;
  }
  if (recipes.size() > 1 || !recipes.front().begins_across()) {
    return SourcePixels{own.pixels_of({0, region.rows.length()}, &scratch.source), region};
  }
  // A photograph's pixels would go through main memory, only to be shrunk at once.
  const auto rows = [&](Range some) { return own.pixels_of(some); };
  const View narrow = recipes.front().take_pass_across(rows, scratch);
  return SourcePixels{narrow, trace(recipes)};
}

const CacheEntry* keep_pixels(ImageCache& cache, const ImageCache::Candidate& file,
                              const OpenImage& image, Workspace& workspace) {
  Recipes recipes{Recipe(file.info.size)};
  Recipe& first = recipes.front();
  for (const auto& step : std::span(file.prefix.steps).first(file.prefix.count)) {
    std::visit([&](const auto& kind) { first.add(kind); }, step);
  }
  const bool makes_index = !cache.terms().index_folder.empty() && cache.wants_index(file);
  const auto source = decode_for(recipes, first.trace(), image, makes_index, workspace);
  if (source && makes_index) cache.keep_index(file, workspace.jpeg.new_index());
  return source ? cache.keep_pixels(file, first.render(source->view, workspace.scratch)) : nullptr;
}

Digest digest_of(const Buffer& file) { return ringloader::digest_of(std::as_bytes(file.bytes())); }

bool accept(const DecoderLimits& limits, std::optional<ImageInfo> info, OpenImage& image) {
  if (info) image.info = *info;
  return info && info->size.area() <= limits.most_pixels &&
         std::ranges::count(limits.formats, info->format) > 0 &&
         std::ranges::count(limits.channels, info->channels) > 0;
}

}  // namespace

std::optional<View> decode_whole(Bytes file, ImageInfo info, Workspace& workspace) {
  Buffer& storage = workspace.scratch.source;
  const auto own = workspace.jpeg.decode(file, Rect::whole(info.size), {}, storage);
  return own ? own : decode(file, info, Rect::whole(info.size), storage);
}

bool ImageReader::open(const std::string& path, OpenImage& image,
                       StageTimes& times) const noexcept {
  Stopwatch watch;
  try {
    const InputFile file(path);
    const int turned_by = limits.turning ? 1 + static_cast<int>(limits.turning->library) : 0;
    const ImageCache::Sighting* const known =
        cache && file.is_open() ? cache->recall(path, file.stamp(), turned_by) : nullptr;
    image.found = known != nullptr ? cache->find(known->digest) : ImageCache::Found();
    const CacheEntry* const kept = image.found.pixels;
    image.is_read = kept == nullptr && file.read(kLongestFile, image.file);
    times.read += watch.lap();
    if (known != nullptr && kept != nullptr) {
      image.digest = known->digest;
      image.orientation = known->orientation;
      return accept(limits, kept->info, image);
    }
    if (!image.is_read || !open_given(image, times)) return false;
    if (cache) cache->memorise(path, file.stamp(), {image.digest, turned_by, image.orientation});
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
    const Bytes file = image.file.bytes();
    const auto info = kept != nullptr && kept->has_info() ? kept->info : probe(file);
    const auto orientation = limits.turning ? limits.turning->orientation_of(file) : 1;
    image.orientation = orientation.value_or(1);
    times.decode += watch.lap();
    return orientation && accept(limits, info, image);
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
  if (!cache) return decode_for(recipes, trace(recipes), image, false, workspace);

  const ImageCache::Candidate candidate{
      image.digest, image.file.bytes().size(), image.info,
      kept != nullptr ? kept->prefix : best_prefix(recipes, image), image.found};
  if (image.found.index != nullptr) cache->count_use_of_index(candidate, *image.found.index);
  const bool was_helped = kept != nullptr || !index_of(image).empty();
  Stopwatch watch;
  if (kept == nullptr && cache->wants_pixels(candidate)) {
    kept = keep_pixels(*cache, candidate, image, workspace);
  }
  if (kept != nullptr) {
    const SourcePixels source = from_kept(*kept, recipes, workspace.scratch);
    cache->count_use_of_pixels(*kept);
    cache->count_sample(was_helped, {watch.lap()});
    return source;
  }

  const bool makes_index = cache->wants_index(candidate);
  const auto source = decode_for(recipes, trace(recipes), image, makes_index, workspace);
  const std::int64_t took = watch.lap();
  const auto without_cache =
      static_cast<std::int64_t>(workspace.jpeg.cost_without_index() * static_cast<double>(took));
  const bool is_free = makes_index && candidate.is_quick_to_index();
  cache->count_sample(was_helped, {is_free ? without_cache : took, without_cache});
  if (source && makes_index) cache->keep_index(candidate, workspace.jpeg.new_index());
  return source;
}

}  // namespace ringloader
