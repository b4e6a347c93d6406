// What each codec provides to decode.cpp and fallback.cpp, and the helpers that they share.
#pragma once

#include <algorithm>
#include <string_view>

#include "image/fallback.h"

namespace ringloader {

std::optional<ImageInfo> probe_jpeg(Bytes file);
std::optional<ImageInfo> probe_png(Bytes file);
std::optional<Size> probe_webp(Bytes file);

/// The bytes of a JPEG's entropy-coded data, up to the first marker that is no restart marker.
std::size_t scan_length(Bytes rest);

std::optional<View> decode_jpeg(Bytes file, Size size, Rect region, Buffer& storage);
std::optional<View> decode_png(Bytes file, Size size, Rect region, Buffer& storage);
std::optional<View> decode_plain_png(Bytes file, Size size, Rect region, Buffer& storage);
std::optional<View> decode_webp(Bytes file, Size size, Rect region, Buffer& storage);

View decode_any_jpeg(Bytes file, Buffer& storage);
View decode_any_png(Bytes file, Buffer& storage);
View decode_any_webp(Bytes file, Buffer& storage);
View decode_bmp(Bytes file, Buffer& storage);
View decode_netpbm(Bytes file, Buffer& storage);

/// The size that a header gives. Throws Undecodable if it is empty or past kMostPixels.
Size claimed_size(std::int64_t height, std::int64_t width);

Undecodable ends_early(std::string_view format, Bytes file);

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::size_t big_endian(Bytes bytes) {
  std::size_t value = 0;
  for (const std::uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

}  // namespace ringloader
