#include "image/decode.h"

#include "image/codecs.h"

namespace ringloader {

std::optional<ImageInfo> probe(Bytes file) {
  if (const auto info = probe_jpeg(file)) return info;
  if (const auto info = probe_png(file)) return info;
  if (const auto size = probe_webp(file)) return ImageInfo{Format::webp, *size};
  return std::nullopt;
}

std::optional<View> decode(Bytes file, ImageInfo info, Rect region, Buffer& storage) {
  switch (info.format) {
    case Format::jpeg:
      return decode_jpeg(file, info.size, region, storage);
    case Format::png:
      return decode_png(file, info.size, region, storage);
    case Format::webp:
      return decode_webp(file, info.size, region, storage);
  }
  return std::nullopt;
}

}  // namespace ringloader
