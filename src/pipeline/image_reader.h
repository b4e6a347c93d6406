// From a path to the pixels that a sample's recipes read, through the cache if there is one.
#pragma once

#include <limits>

#include "augment/chain.h"
#include "cache/image_cache.h"
#include "image/orientation.h"
#include "io/stage_times.h"

namespace ringloader {

/// Which files the native decoders may take. The rest go to the fallback decoder.
struct DecoderLimits {
  std::int64_t most_pixels = std::numeric_limits<std::int64_t>::max();
  std::vector<Format> formats{Format::jpeg, Format::png, Format::webp};
  std::vector<int> channels{0, 1, 3};   ///< As ImageInfo counts them.
  std::optional<Turning> turning = {};  ///< If images are to be turned upright.
};

/// A file whose header is known.
struct OpenImage {
  ImageInfo info;
  int orientation = 1;
  Buffer file;
  bool is_read = false;  ///< False only if a trusted stamp has led to kept pixels.
  Digest digest{};       ///< If there is a cache.
  ImageCache::Found found;
};

/// One thread's working memory.
struct Workspace {
  JpegDecoder jpeg;
  Scratch scratch;
};

struct SourcePixels {
  View view;
  Rect region;  ///< What `trace` gave.
};

/// Thread-safe, and safe in a forked child.
struct ImageReader {
  DecoderLimits limits;
  std::shared_ptr<ImageCache> cache = {};

  /// Reads a file and checks its header. False if it is one for the fallback decoder.
  bool open(const std::string& path, OpenImage& image, StageTimes& times) const noexcept;

  /// Likewise, for bytes that are in `image.file` already.
  bool open_given(OpenImage& image, StageTimes& times) const noexcept;

  /// Traces the recipes and returns what they read, which lives in the workspace. If some of their
  /// steps have been done already, it takes those out. Empty, with the same steps, if the native
  /// decoders decline the file after all.
  std::optional<SourcePixels> pixels(const std::string& path, OpenImage& image, Recipes& recipes,
                                     Workspace& workspace) const;
};

/// With our own JPEG decoder where it can, and with a library where not.
std::optional<View> decode_whole(Bytes file, ImageInfo info, Workspace& workspace);

}  // namespace ringloader
