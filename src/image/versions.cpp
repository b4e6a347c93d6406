#include <png.h>
#include <webp/decode.h>

#include <cstdio>
#include <string>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "image/jpeg/samples.h"
#include "image/targets.h"

namespace ringloader {

std::map<std::string, std::string> decoder_versions() {
  const auto dotted = [](int number, int base) {
    return std::to_string(number / base / base) + "." + std::to_string(number / base % base) + "." +
           std::to_string(number % base);
  };
  const std::string own = jpeg::has_kernels() ? "ringloader's own, and " : "";
  return {{"jpeg", own + "libjpeg-turbo " + dotted(LIBJPEG_TURBO_VERSION_NUMBER, 1000)},
          {"png", std::string("libpng ") + png_get_libpng_ver(nullptr)},
          {"webp", "libwebp " + dotted(WebPGetDecoderVersion(), 256)}};
}

}  // namespace ringloader
