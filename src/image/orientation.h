// Which way a file asks to be turned, as Exif counts it: 1 is upright, and 2 to 8 are the others.
//
// Libraries differ on unusual metadata, and Pillow may fail on it. So each function answers only
// where it is sure of what the library would do. All are thread-safe.
#pragma once

#include <map>

#include "image/decode.h"

namespace ringloader {

/// How one library turns images upright.
struct Turning {
  Library library = Library::pillow;

  /// After a turn Pillow writes the Exif data anew, with the types that it expects of the tags.
  struct Expected {
    std::uint32_t type = 0;
    bool is_single = false;
  };
  /// By the tag that points to the directory, or 0 for the first, and then by the tag.
  std::map<std::pair<std::uint32_t, std::uint32_t>, Expected> tags = {};

  /// As `ImageOps.exif_transpose` or `decode_image` would. Empty if only that library can tell.
  [[nodiscard]] std::optional<int> orientation_of(Bytes file) const;
};

/// True only for a JPEG or a PNG whose Exif data, if it has any, surely ask for no turn.
bool is_upright(Bytes file);

/// True only for a JPEG that has neither Exif data nor a list of pictures.
bool is_jpeg_without_tiff(Bytes file);

}  // namespace ringloader
