// The fallback decoder of programs that have no Pillow. It takes what decode.h declines.
//
// What it decodes has the pixels of Pillow's `Image.open(f).convert("RGB")`. It reads past damaged
// metadata at which Pillow would stop. Thread-safe.
#pragma once

#include <stdexcept>

#include "image/decode.h"

namespace ringloader {

/// The message gives the cause, and does not name the file.
struct Undecodable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Above this Pillow refuses an image, as a decompression bomb.
constexpr std::int64_t kMostPixels = 178'956'970;

/// The whole image, in `storage`. Throws Undecodable.
View decode_any(Bytes file, Buffer& storage);

}  // namespace ringloader
