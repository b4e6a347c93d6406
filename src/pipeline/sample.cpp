#include "pipeline/sample.h"

#include <algorithm>

namespace ringloader {
namespace {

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

std::optional<MadeSample> SampleMaker::from_file(const Chain& chain, Stream& stream,
                                                 const std::string& path,
                                                 const ImageReader& reader) {
  if (!reader.open(path, image_, times_)) return std::nullopt;
  return from_open(chain, stream, path, reader);
}

std::optional<MadeSample> SampleMaker::from_bytes(const Chain& chain, Stream& stream, Bytes file,
                                                  const std::string& name,
                                                  const ImageReader& reader) {
  std::ranges::copy(file, image_.file.reset(file.size()));
  if (!reader.open_given(name, image_, times_)) return std::nullopt;
  return from_open(chain, stream, name, reader);
}

std::optional<MadeSample> SampleMaker::from_open(const Chain& chain, Stream& stream,
                                                 const std::string& path,
                                                 const ImageReader& reader) {
  std::optional<Recipe> recipe = try_to_draw(chain, stream, image_.info.size);
  if (!recipe) return std::nullopt;
  Stopwatch watch;
  Recipes rest{*recipe};
  const std::optional<SourcePixels> source = reader.pixels(path, image_, rest, workspace_);
  times_.decode += watch.lap();
  if (!source) return std::nullopt;
  const View result = rest.front().render(source->view, workspace_.scratch);
  times_.augment += watch.lap();
  return MadeSample{result, std::move(*recipe)};
}

std::optional<MadeSample> SampleMaker::from_pixels(const Chain& chain, Stream& stream, Size size,
                                                   const std::function<void(Rect, View)>& crop) {
  Stopwatch watch;
  std::optional<Recipe> recipe = try_to_draw(chain, stream, size);
  if (!recipe) return std::nullopt;
  const Rect region = recipe->trace();
  const View source = make_image(workspace_.scratch.source, region.size());
  crop(region, source);
  const View result = recipe->render(source, workspace_.scratch);
  times_.augment += watch.lap();
  return MadeSample{result, std::move(*recipe)};
}

}  // namespace ringloader
