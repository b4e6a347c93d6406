// Walks a JPEG's markers from the first to the last.
//
// A cropped decode stops at the crop's last row, while Pillow reads to the end and parses some
// metadata that libjpeg skips. Whatever could make Pillow fail there has to be found here.
#include <string_view>

#include "image/codecs.h"
#include "image/jpeg_markers.h"

namespace ringloader {
namespace {

using namespace std::string_view_literals;

/// Pillow fails on a Photoshop resource that ends just before its name.
bool photoshop_resources_are_whole(Bytes body) {
  const auto even = [](std::size_t n) { return n + n % 2; };
  std::size_t at = "Photoshop 3.0\0"sv.size();
  while (at < body.size() && as_text(body.subspan(at)).starts_with("8BIM")) {
    at += 6;
    if (at >= body.size()) return false;
    at = even(at + 1 + body[at]);
    if (at + 4 > body.size()) break;
    at = even(at + 4 + big_endian(body.subspan(at, 4)));
  }
  return true;
}

struct ExifEntry {
  std::size_t tag;
  std::size_t type;  ///< 3 to 5 are short, long and rational.
  std::size_t count;
  std::size_t first_short;
};

/// Of the first directory. False if that is damaged.
bool all_exif_entries(Bytes tiff, auto is_fine) {
  if (tiff.size() < 8) return false;
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes; ++i) {
      value = value << 8 | tiff[at + (tiff[0] == 'I' ? bytes - 1 - i : i)];
    }
    return value;
  };
  const std::size_t directory = number(4, 4);
  if (number(2, 2) != 42 || directory + 2 > tiff.size()) return false;
  const std::size_t end = directory + 2 + 12 * number(directory, 2);
  if (end > tiff.size()) return false;
  for (std::size_t at = directory + 2; at < end; at += 12) {
    if (!is_fine(ExifEntry{number(at, 2), number(at + 2, 2), number(at + 4, 4), number(at + 8, 2)}))
      return false;
  }
  return true;
}

/// Pillow reads the resolution from the Exif data, and can fail unless that is a single number.
bool exif_resolution_is_plain(Bytes tiff) {
  constexpr std::size_t kXResolution = 0x011A;
  return all_exif_entries(tiff, [](ExifEntry entry) {
    return entry.tag != kXResolution || (entry.type >= 3 && entry.type <= 5 && entry.count == 1);
  });
}

bool metadata_is_plain(std::uint8_t marker, Bytes body) {
  const std::string_view text = as_text(body);
  if (marker == kApp0 && text.starts_with("JFIF")) return body.size() >= 7;
  if (marker == kApp1 && text.starts_with("Exif\0\0"sv)) {
    return exif_resolution_is_plain(body.subspan(6));
  }
  if (marker == kApp14 && text.starts_with("Adobe")) return body.size() >= 7;
  if (marker == kApp2 && text.starts_with("ICC_PROFILE\0"sv)) return body.size() >= 14;
  if (marker == kApp2 && text.starts_with("MPF\0"sv)) return false;  // Pillow opens it as MPO.
  if (marker == kApp13 && text.starts_with("Photoshop 3.0\0"sv)) {
    return photoshop_resources_are_whole(body);
  }
  return true;
}

bool quant_tables_are_whole(Bytes body) {
  std::size_t at = 0;
  while (at < body.size()) at += body[at] < 16 ? 1 + 64 : 1 + 128;
  return at == body.size();
}

/// The position of the first marker behind entropy-coded data, or the file's size.
std::size_t skip_scan(Bytes file, std::size_t at) {
  const std::string_view text = as_text(file);
  while ((at = text.find('\xFF', at)) < file.size() - 1) {
    const std::uint8_t next = file[at + 1];
    if (next != 0 && (next < kFirstRestart || next > kLastRestart)) return at;
    at += 2;
  }
  return file.size();
}

struct Frame {
  Size size;
  int components = 0;
  bool progressive = false;
};

std::optional<Frame> parse_frame(std::uint8_t marker, Bytes body) {
  if (body.size() < 6 || body[0] != 8) return std::nullopt;
  const Frame frame{.size = {static_cast<int>(big_endian(body.subspan(1, 2))),
                             static_cast<int>(big_endian(body.subspan(3, 2)))},
                    .components = body[5],
                    .progressive = marker == kProgressive};
  if (frame.size.area() == 0 || (frame.components != 1 && frame.components != 3)) {
    return std::nullopt;
  }
  return frame;
}

/// Of the segments before the first scan that may hold Exif data. False if the header is damaged.
bool all_exif_segments(Bytes file, auto is_fine) {
  if (!as_text(file).starts_with("\xFF\xD8")) return false;
  for (std::size_t at = 2; at + 4 <= file.size() && file[at] == 0xFF && file[at + 1] != 0xFF;) {
    if (file[at + 1] == kStartOfScan) return true;
    const std::size_t length = big_endian(file.subspan(at + 2, 2));
    if (length < 2 || at + 2 + length > file.size()) break;
    const Bytes body = file.subspan(at + 4, length - 2);
    // Some decoders take any such segment for Exif data, unless it cannot be read as that.
    if (file[at + 1] == kApp1 && !as_text(body).starts_with("http://") && !is_fine(body)) break;
    at += 2 + length;
  }
  return false;
}

}  // namespace

bool is_upright_jpeg(Bytes file) {
  return all_exif_segments(file, [](Bytes body) {
    return body.size() >= 6 && all_exif_entries(body.subspan(6), [](ExifEntry entry) {
             constexpr std::size_t kOrientation = 0x0112;
             return entry.tag != kOrientation || (entry.type == 3 && entry.first_short == 1);
           });
  });
}

bool is_jpeg_without_exif(Bytes file) {
  return all_exif_segments(file, [](Bytes) { return false; });
}

std::optional<ImageInfo> probe_jpeg(Bytes file) {
  if (!as_text(file).starts_with("\xFF\xD8")) return std::nullopt;
  std::optional<Frame> frame;
  bool scanned = false;
  bool complete = false;  // A sequential scan has covered all components: only the end may follow.

  for (std::size_t at = 2; at + 2 <= file.size() && file[at] == 0xFF;) {
    const std::uint8_t marker = file[at + 1];
    if (marker == 0xFF) {  // Padding.
      ++at;
      continue;
    }
    if (marker == kEndOfImage && frame && scanned) {
      return ImageInfo{Format::jpeg, frame->size, frame->components};
    }
    if (complete || at + 4 > file.size()) break;
    const std::size_t length = big_endian(file.subspan(at + 2, 2));
    if (length < 2 || at + 2 + length > file.size()) break;
    const Bytes body = file.subspan(at + 4, length - 2);
    at += 2 + length;

    bool understood = marker == kHuffmanTables || marker == kRestartInterval || marker == kComment;
    if (marker >= kBaseline && marker <= kProgressive && !frame) {
      frame = parse_frame(marker, body);
      understood = frame.has_value();
    } else if (marker == kQuantTables) {
      understood = quant_tables_are_whole(body);
    } else if (marker >= kApp0 && marker <= kApp15) {
      understood = metadata_is_plain(marker, body);
    } else if (marker == kStartOfScan && frame && !body.empty()) {
      understood = scanned = true;
      complete = !frame->progressive && body[0] >= frame->components;
      at = skip_scan(file, at);
    }
    if (!understood) break;
  }
  return std::nullopt;
}

}  // namespace ringloader
