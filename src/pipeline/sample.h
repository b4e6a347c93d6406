// One image at a time on the calling thread, with no graph. It is safe in a forked child.
#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "augment/chain.h"
#include "image/decode.h"
#include "pipeline/stage_times.h"

namespace ringloader {

/// Which files the native decoders may take. The rest go to the fallback decoder.
struct DecoderLimits {
  std::int64_t most_pixels = std::numeric_limits<std::int64_t>::max();
  std::vector<Format> formats{Format::jpeg, Format::png, Format::webp};
  std::vector<int> channels{0, 1, 3};  ///< As ImageInfo counts them.
};

/// Reads a file and checks its header. Empty if it is one for the fallback decoder.
std::optional<ImageInfo> read_image(const std::string& path, const DecoderLimits& limits,
                                    Buffer& file, StageTimes& times) noexcept;

struct MadeSample {
  View image;
  Recipe recipe;
};

/// For chains of one view. Each method's image is valid until the next call. It declines
/// whatever is unusual, and `stream` is then spoilt. Not thread-safe.
class SampleMaker {
 public:
  std::optional<MadeSample> from_file(const Chain& chain, Stream& stream, const std::string& path,
                                      const DecoderLimits& limits);

  /// `crop` fills a view with that part of the image.
  std::optional<MadeSample> from_pixels(const Chain& chain, Stream& stream, Size size,
                                        const std::function<void(Rect, View)>& crop);

  StageTimes& times() { return times_; }

 private:
  Buffer file_;
  Scratch scratch_;
  StageTimes times_;
};

}  // namespace ringloader
