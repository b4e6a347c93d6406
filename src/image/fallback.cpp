#include "image/fallback.h"

#include "image/codecs.h"

namespace ringloader {

Size claimed_size(std::int64_t height, std::int64_t width) {
  if (height < 1 || width < 1) throw Undecodable("the image has no pixels");
  // Rows are padded, so a narrow image takes far more memory than its pixels.
  if (width > kMostPixels / height || height > 2 * kMostPixels / whole_vectors(width)) {
    throw Undecodable("the image has " + std::to_string(width) + " x " + std::to_string(height) +
                      " pixels, which is more than the limit of " + std::to_string(kMostPixels));
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

Undecodable ends_early(std::string_view format, Bytes file) {
  return Undecodable("the " + std::string(format) + " ends after " + std::to_string(file.size()) +
                     " bytes, before its last row");
}

View decode_any(Bytes file, Buffer& storage) {
  const std::string_view text = as_text(file);
  if (text.starts_with("\xFF\xD8\xFF")) return decode_any_jpeg(file, storage);
  if (text.starts_with("\x89PNG\r\n\x1A\n")) return decode_any_png(file, storage);
  if (text.size() >= 12 && text.starts_with("RIFF") && text.substr(8, 4) == "WEBP") {
    return decode_any_webp(file, storage);
  }
  if (text.starts_with("BM")) return decode_bmp(file, storage);
  if (text.size() >= 2 && text[0] == 'P' && text[1] >= '1' && text[1] <= '6') {
    return decode_netpbm(file, storage);
  }
  throw Undecodable(file.empty() ? "the file is empty"
                                 : "it is no JPEG, PNG, WebP, BMP, PPM, PGM or PBM file");
}

}  // namespace ringloader
