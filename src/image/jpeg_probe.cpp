// Walks a JPEG's markers from the first to the last.
//
// A cropped decode stops at the crop's last row, while Pillow reads to the end and parses some
// metadata that libjpeg skips. Whatever could make Pillow fail there has to be found here.
#include <string_view>

#include "image/codecs.h"
#include "image/jpeg_markers.h"
#include "image/tiff.h"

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

/// Pillow reads the resolution from the Exif data, and can fail unless that is a single number.
bool exif_resolution_is_plain(Bytes data) {
  constexpr std::uint32_t kXResolution = 0x011A;
  constexpr std::uint32_t kResolutionUnit = 0x0128;
  const auto directory = Tiff(data).first_directory();
  return directory && std::ranges::all_of(directory->entries, [](const Tiff::Entry& entry) {
           if (entry.tag == kResolutionUnit) return entry.count == 1;
           return entry.tag != kXResolution || entry.is_one(Tiff::kShort) ||
                  entry.is_one(Tiff::kLong) || entry.is_one(Tiff::kRational);
         });
}

/// Cameras list the other pictures that follow this one, such as a preview. Pillow gives the first,
/// but fails or warns unless the list is sound.
bool picture_list_is_plain(Bytes data) {
  constexpr std::uint32_t kCount = 0xB001;
  constexpr std::uint32_t kPictures = 0xB002;
  constexpr std::size_t kPictureBytes = 16;
  const Tiff tiff(data);
  const auto directory = tiff.first_directory();
  if (!directory || !directory->is_whole) return false;
  const Tiff::Entry* const count = directory->only(kCount);
  const Tiff::Entry* const list = directory->only(kPictures);
  if (count == nullptr || !count->is_one(Tiff::kLong) || !count->value || list == nullptr ||
      list->type != Tiff::kUndefined || !list->value || list->count == 0 ||
      list->count != tiff.number(*count->value) * kPictureBytes) {
    return false;
  }
  for (std::size_t at = 0; at < list->count; at += kPictureBytes) {
    if ((tiff.number(list->value->subspan(at, 4)) >> 24 & 7) != 0) return false;  // Not a JPEG.
  }
  return std::ranges::all_of(directory->entries, [](const Tiff::Entry& entry) {
    return entry.type == Tiff::kUndefined || entry.is_one(Tiff::kLong);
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
  if (marker == kApp2 && text.starts_with("MPF\0"sv)) return picture_list_is_plain(body.subspan(4));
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

}  // namespace

std::size_t scan_length(Bytes rest) {
  const std::string_view text = as_text(rest);
  for (std::size_t at = 0; (at = text.find('\xFF', at)) < text.size() && at + 1 < text.size();
       at += 2) {
    const std::uint8_t next = rest[at + 1];
    if (next != 0 && (next < kFirstRestart || next > kLastRestart)) return at;
  }
  return rest.size();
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
      return ImageInfo{Format::jpeg, frame->size, frame->components, frame->progressive};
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
      at += scan_length(file.subspan(at));
    }
    if (!understood) break;
  }
  return std::nullopt;
}

}  // namespace ringloader
