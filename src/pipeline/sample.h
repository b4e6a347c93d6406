// One image at a time on the calling thread, with no graph. It is safe in a forked child.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "pipeline/image_reader.h"

namespace ringloader {

struct MadeSample {
  View image;
  Recipe recipe;
};

/// For chains of one view. Each method's image is valid until the next call. It declines
/// whatever is unusual, and `stream` is then spoilt. Not thread-safe.
class SampleMaker {
 public:
  explicit SampleMaker(TorchMath torch_math) : torch_math_(std::move(torch_math)) {}

  std::optional<MadeSample> from_file(const Chain& chain, Stream& stream, const std::string& path,
                                      const ImageReader& reader);

  /// Of a file's contents.
  std::optional<MadeSample> from_bytes(const Chain& chain, Stream& stream, Bytes file,
                                       const ImageReader& reader);

  /// `crop` fills a view with that part of the image.
  std::optional<MadeSample> from_pixels(const Chain& chain, Stream& stream, Size size,
                                        const std::function<void(Rect, View)>& crop);

  StageTimes& times() { return times_; }

 private:
  std::optional<MadeSample> from_open(const Chain& chain, Stream& stream, const std::string& path,
                                      const ImageReader& reader);

  std::optional<Recipe> draw(const Chain& chain, Stream& stream, Size size) const;

  TorchMath torch_math_;
  OpenImage image_;
  Workspace workspace_;
  StageTimes times_;
};

}  // namespace ringloader
