#include "pipeline/sample.h"

#include <algorithm>
#include <new>

#include "io/file.h"

namespace ringloader {
namespace {

/// A longer file is left to the fallback decoder, which looks at the header before it reads on.
constexpr std::size_t kLongestFile = std::size_t{256} << 20;

std::optional<Recipe> try_to_draw(const Chain& chain, Stream& stream, Size size) {
  try {
    return chain.draw(size, {stream, {}}).front();
  } catch (const NeedsAnswer&) {
    return std::nullopt;
  } catch (const UnsuitableImage&) {
    return std::nullopt;
  } catch (const DegenerateImage&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<ImageInfo> read_image(const std::string& path, const DecoderLimits& limits,
                                    Buffer& file, StageTimes& times) noexcept {
  Stopwatch watch;
  std::optional<ImageInfo> info;
  try {
    const bool is_read = read_file(path, kLongestFile, file);
    times.read += watch.lap();
    if (is_read) info = probe(file.bytes());
    times.decode += watch.lap();
  } catch (const std::bad_alloc&) {
    return std::nullopt;  // The fallback decoder needs less, or reports it.
  }
  const bool allowed = info && info->size.area() <= limits.most_pixels &&
                       std::ranges::count(limits.formats, info->format) > 0 &&
                       std::ranges::count(limits.channels, info->channels) > 0;
  return allowed ? info : std::nullopt;
}

std::optional<MadeSample> SampleMaker::from_file(const Chain& chain, Stream& stream,
                                                 const std::string& path,
                                                 const DecoderLimits& limits) {
  const std::optional<ImageInfo> info = read_image(path, limits, file_, times_);
  if (!info) return std::nullopt;
  std::optional<Recipe> recipe = try_to_draw(chain, stream, info->size);
  if (!recipe) return std::nullopt;
  Stopwatch watch;
  const std::optional<View> source = decode(file_.bytes(), *info, recipe->trace(), scratch_.source);
  times_.decode += watch.lap();
  if (!source) return std::nullopt;
  const View result = recipe->render(*source, scratch_);
  times_.augment += watch.lap();
  return MadeSample{result, std::move(*recipe)};
}

std::optional<MadeSample> SampleMaker::from_pixels(const Chain& chain, Stream& stream, Size size,
                                                   const std::function<void(Rect, View)>& crop) {
  Stopwatch watch;
  std::optional<Recipe> recipe = try_to_draw(chain, stream, size);
  if (!recipe) return std::nullopt;
  const Rect region = recipe->trace();
  const View source = make_image(scratch_.source, region.size());
  crop(region, source);
  const View result = recipe->render(source, scratch_);
  times_.augment += watch.lap();
  return MadeSample{result, std::move(*recipe)};
}

}  // namespace ringloader
