#include "pipeline/image_reader.h"

#include <algorithm>
#include <new>

namespace ringloader {
namespace {

/// A longer file is left to the fallback decoder, which looks at the header before it reads on.
constexpr std::size_t kLongestFile = std::size_t{256} << 20;

/// The steps that all views begin with, up to where the image is smallest. Those of pixels that
/// were kept before count too, or two uses of one file would replace each other's for ever.
Beginning best_beginning(const Recipes& recipes, const OpenImage& image) {
  const Size source = image.info.size;
  const bool had_pixels = image.kept != nullptr && image.kept->has_pixels;
  Beginning shared = had_pixels ? image.kept->beginning : recipes.front().beginning();
  for (const Recipe& recipe : recipes) shared.count = shared.shared_with(recipe.beginning());
  Beginning best = shared;
  while (shared.count-- > 0) {
    if (shared.output(source).area() < best.output(source).area()) best = shared;
  }
  return best;
}

bool all_begin_with(const Recipes& recipes, const Beginning& beginning) {
  return std::ranges::all_of(recipes, [&](const Recipe& recipe) {
    return beginning.shared_with(recipe.beginning()) == beginning.count;
  });
}

SourcePixels from_kept(const Kept& kept, Recipes& recipes, Scratch& scratch) {
  for (Recipe& recipe : recipes) {
    if (kept.beginning.count > 0) recipe = recipe.behind(kept.beginning.count);
  }
  const Rect region = trace(recipes);
  const View view = make_image(scratch.source, region.size());
  unpack(kept.pixels().from(region), view);
  return {view, region};
}

void keep_pixels(ImageCache& cache, const ImageCache::Candidate& file, const OpenImage& image,
                 Workspace& workspace) {
  Recipe first(file.info.size);
  for (const auto& step : std::span(file.beginning.steps).first(file.beginning.count)) {
    std::visit([&](const auto& kind) { first.add(kind); }, step);
  }
  const SeekIndex index = image.kept != nullptr ? image.kept->index() : SeekIndex();
  const auto source = decode(image.file.bytes(), file.info, first.trace(), workspace, {index});
  if (source) cache.keep_pixels(file, first.render(*source, workspace.scratch));
}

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
  std::optional<ImageInfo> info;
  try {
    const InputFile file(path);
    image.is_given = false;
    image.stamp = file.stamp();
    image.kept = cache && file.is_open() ? cache->find(path, file.stamp()) : nullptr;
    image.may_be_kept = cache && file.stamp().is_settled();
    const bool has_data =
        (image.kept != nullptr && image.kept->has_pixels) || file.read(kLongestFile, image.file);
    times.read += watch.lap();
    if (has_data) info = image.kept != nullptr ? image.kept->info : probe(image.file.bytes());
    times.decode += watch.lap();
  } catch (const std::bad_alloc&) {
    return false;  // The fallback decoder needs less, or reports it.
  }
  return accept(limits, info, image);
}

bool ImageReader::open_given(const std::string& path, OpenImage& image,
                             StageTimes& times) const noexcept {
  Stopwatch watch;
  const Bytes bytes = image.file.bytes();
  image.is_given = true;
  image.may_be_kept = cache != nullptr;
  image.kept = nullptr;
  if (cache) {  // No server's word is taken for whether a file has changed.
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    image.stamp = {.inode = std::hash<std::string_view>()(text), .size = bytes.size()};
    image.kept = cache->find(path, image.stamp);
  }
  try {
    const std::optional<ImageInfo> info = image.kept != nullptr ? image.kept->info : probe(bytes);
    times.decode += watch.lap();
    return accept(limits, info, image);
  } catch (const std::bad_alloc&) {
    return false;
  }
}

std::optional<SourcePixels> ImageReader::pixels(const std::string& path, OpenImage& image,
                                                Recipes& recipes, Workspace& workspace) const {
  const Kept* const kept = image.kept;
  if (kept != nullptr && kept->has_pixels) {
    if (all_begin_with(recipes, kept->beginning)) {
      cache->count_hit();
      return from_kept(*kept, recipes, workspace.scratch);
    }
    cache->count_outdated(*kept);
    if (!image.is_given) {
      const InputFile file(path);
      if (file.stamp() != image.stamp || !file.read(kLongestFile, image.file)) return std::nullopt;
    }
  }

  const SeekIndex index = kept != nullptr ? kept->index() : SeekIndex();
  if (!index.empty()) cache->count_hit();
  const ImageCache::Candidate candidate{
      path, image.stamp, image.info,
      image.may_be_kept ? best_beginning(recipes, image) : Beginning(), kept};
  if (image.may_be_kept && cache->wants_pixels(candidate)) {
    keep_pixels(*cache, candidate, image, workspace);
    const Kept* const now = cache->find(path, image.stamp);
    if (now != nullptr && now->has_pixels && all_begin_with(recipes, now->beginning)) {
      return from_kept(*now, recipes, workspace.scratch);
    }
  }

  const bool makes_index = image.may_be_kept && cache->wants_index(candidate);
  const Rect region = trace(recipes);
  const auto view = decode(image.file.bytes(), image.info, region, workspace, {index, makes_index});
  if (!view) return std::nullopt;
  if (makes_index) cache->keep_index(candidate, workspace.baseline.new_index());
  return SourcePixels{*view, region};
}

}  // namespace ringloader
