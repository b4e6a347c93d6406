// Decoders that give exactly the pixels of Pillow's `Image.open(f).convert("RGB")`, or decline.
//
// Declining is no verdict on the file: it may be damaged, or only unusual. The caller then asks a
// fallback decoder. All functions are thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "image/view.h"

namespace ringloader {

using Bytes = std::span<const std::uint8_t>;

enum class Format : std::uint8_t { jpeg, png, webp };

struct ImageInfo {
  Format format{};
  Size size;
  /// 1 or 3 if the file holds just that many bytes a pixel; 0 with a palette, alpha or other
  /// depths.
  int channels = 0;
  bool is_progressive = false;
};

/// Tells the format from the content, and checks the file's structure without decoding pixels.
std::optional<ImageInfo> probe(Bytes file);

/// Decodes at least `region` (not empty) of a file that `probe` accepted, into `storage`.
/// Returns a view of just the region.
std::optional<View> decode(Bytes file, ImageInfo info, Rect region, Buffer& storage);

}  // namespace ringloader
