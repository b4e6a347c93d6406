#include "pipeline/sample.h"

#include <algorithm>

namespace ringloader {
namespace {

std::optional<View> render(const Recipe& recipe, View source, Scratch& scratch) {
  try {
    return recipe.render(source, scratch);
  } catch (const DegenerateImage&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<Recipe> SampleMaker::draw(const Chain& chain, Stream& stream, Size size) const {
  try {
    return chain.draw(size, stream, torch_math_, Stream(stream)).front();
  } catch (const UnsuitableImage&) {
    return std::nullopt;
  } catch (const DegenerateImage&) {
    return std::nullopt;
  }
}

std::optional<MadeSample> SampleMaker::from_file(const Chain& chain, Stream& stream,
                                                 const std::string& path,
                                                 const ImageReader& reader) {
  if (!reader.open(path, image_, times_)) return std::nullopt;
  return from_open(chain, stream, path, reader);
}

std::optional<MadeSample> SampleMaker::from_bytes(const Chain& chain, Stream& stream, Bytes file,
                                                  const ImageReader& reader) {
  std::ranges::copy(file, image_.file.reset(file.size()));
  if (!reader.open_given(image_, times_)) return std::nullopt;
  return from_open(chain, stream, {}, reader);
}

std::optional<MadeSample> SampleMaker::from_open(const Chain& chain, Stream& stream,
                                                 const std::string& path,
                                                 const ImageReader& reader) {
  std::optional<Recipe> recipe = draw(chain, stream, image_.info.size);
  if (!recipe) return std::nullopt;
  Stopwatch watch;
  Recipes rest{*recipe};
  const std::optional<SourcePixels> source = reader.pixels(path, image_, rest, workspace_);
  times_.decode += watch.lap();
  if (!source) return std::nullopt;
  const std::optional<View> result = render(rest.front(), source->view, workspace_.scratch);
  times_.augment += watch.lap();
  if (!result) return std::nullopt;
  return MadeSample{*result, std::move(*recipe)};
}

std::optional<MadeSample> SampleMaker::from_pixels(const Chain& chain, Stream& stream, Size size,
                                                   const std::function<void(Rect, View)>& crop) {
  Stopwatch watch;
  std::optional<Recipe> recipe = draw(chain, stream, size);
  if (!recipe) return std::nullopt;
  const Rect region = recipe->trace();
  const View source = make_image(workspace_.scratch.source, region.size());
  crop(region, source);
  const std::optional<View> result = render(*recipe, source, workspace_.scratch);
  times_.augment += watch.lap();
  if (!result) return std::nullopt;
  return MadeSample{*result, std::move(*recipe)};
}

}  // namespace ringloader
