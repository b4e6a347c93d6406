#include "image/orientation.h"

#include <array>

#include "image/codecs.h"
#include "image/jpeg_markers.h"
#include "image/tiff.h"

namespace ringloader {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kExif = "Exif\0\0"sv;
constexpr std::uint32_t kOrientation = 0x0112;
constexpr std::uint32_t kStripOffsets = 0x0111;
constexpr std::uint32_t kExifDirectory = 0x8769;
constexpr std::uint32_t kGpsDirectory = 0x8825;
constexpr std::uint32_t kInteropDirectory = 0xA005;

struct Metadata {
  /// Some decoders take any APP1 segment for Exif data, unless it cannot be read as that.
  std::vector<Bytes> exif;
  std::vector<Bytes> xmp;
  bool exif_comes_first = false;
  bool lists_pictures = false;
};

/// From the segments before a JPEG's first scan. Empty if those are damaged.
std::optional<Metadata> metadata_of(Bytes file) {
  if (!as_text(file).starts_with("\xFF\xD8")) return std::nullopt;
  Metadata found;
  for (std::size_t at = 2; at + 4 <= file.size() && file[at] == 0xFF && file[at + 1] != 0xFF;) {
    const std::uint8_t marker = file[at + 1];
    if (marker == kStartOfScan) return found;
    const std::size_t length = big_endian(file.subspan(at + 2, 2));
    if (length < 2 || at + 2 + length > file.size()) break;
    const Bytes body = file.subspan(at + 4, length - 2);
    found.lists_pictures |= marker == kApp2 && as_text(body).starts_with("MPF\0"sv);
    if (marker == kApp1) {
      (as_text(body).starts_with("http://") ? found.xmp : found.exif).push_back(body);
      found.exif_comes_first |= found.xmp.empty();
    }
    at += 2 + length;
  }
  return std::nullopt;
}

bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool xmp_asks_for_no_turn(Bytes xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  std::string_view text = as_text(xmp);
  for (std::size_t at = 0; (at = text.find(kName)) != std::string_view::npos;) {
    text.remove_prefix(at + kName.size());
    const std::size_t value = text.starts_with("=\"") ? 2 : 1;
    if (value < text.size() && text[value] >= '2' && text[value] <= '8') return false;
  }
  return true;
}

bool all_words(const Tiff& tiff, Bytes value, auto is_fine) {
  for (std::size_t at = 0; at < value.size(); at += 4) {
    if (!is_fine(at / 4, tiff.number(value.subspan(at, 4)))) return false;
  }
  return true;
}

bool has_expected_type(const Tiff& tiff, const Tiff::Entry& entry, Bytes value,
                       Turning::Expected expected) {
  if (entry.type == Tiff::kByte || entry.type == Tiff::kUndefined || entry.type == Tiff::kText) {
    return expected.type == Tiff::kText || expected.type == Tiff::kUndefined ||
           (expected.type == Tiff::kByte && entry.type != Tiff::kText);
  }
  if (expected.is_single && entry.count > 1) return false;
  if (expected.type == Tiff::kShort && entry.type == Tiff::kLong) {
    return all_words(tiff, value, [](std::size_t, std::uint32_t word) { return word < 1 << 16; });
  }
  return entry.type == expected.type ||
         (entry.type == Tiff::kShort && expected.type == Tiff::kLong);
}

/// Whether Pillow writes the directory, and those that it points to, without an error or a warning.
bool can_be_rewritten(const Turning& turning, const Tiff& tiff, const Tiff::Directory& directory,
                      std::uint32_t group) {
  constexpr std::array kUsual{Tiff::kByte,       Tiff::kText,           Tiff::kShort,
                              Tiff::kLong,       Tiff::kRational,       Tiff::kUndefined,
                              Tiff::kSignedLong, Tiff::kSignedRational, Tiff::kDouble};
  const auto is_fine = [&](const Tiff::Entry& entry) {
    if (!entry.value || entry.tag == kStripOffsets || std::ranges::count(kUsual, entry.type) == 0) {
      return false;
    }
    if (group == 0 ? entry.tag == kExifDirectory || entry.tag == kGpsDirectory
                   : group == kExifDirectory && entry.tag == kInteropDirectory) {
      if (!entry.is_one(Tiff::kLong) || directory.only(entry.tag) == nullptr) return false;
      const auto inner = tiff.directory_at(tiff.number(*entry.value));
      return inner && can_be_rewritten(turning, tiff, *inner, entry.tag);
    }
    const auto is_proper = [](std::size_t place, std::uint32_t word) {
      return place % 2 == 0 ? word != 1U << 31 : static_cast<std::int32_t>(word) > 0;
    };
    if (entry.type == Tiff::kSignedRational && !all_words(tiff, *entry.value, is_proper)) {
      return false;
    }
    const auto expected = turning.tags.find({group, entry.tag});
    return expected == turning.tags.end() ||
           has_expected_type(tiff, entry, *entry.value, expected->second);
  };
  return directory.is_whole && std::ranges::all_of(directory.entries, is_fine);
}

}  // namespace

std::optional<int> Turning::orientation_of(Bytes file) const {
  const bool is_pillow = library == Library::pillow;
  if (!is_pillow && is_upright(file)) return 1;
  if (const std::string_view text = as_text(file); is_pillow && !text.starts_with("\xFF\xD8")) {
    // The names of the chunks and texts that hold such metadata in a PNG or a WebP.
    constexpr std::array kNames{"eXIf"sv, "exif\0"sv, "xmp\0"sv, "EXIF"sv, "XMP "sv};
    const bool has_any = std::ranges::any_of(kNames, [&](auto name) { return has(text, name); });
    return has_any ? std::nullopt : std::optional(1);
  }
  const std::optional<Metadata> found = metadata_of(file);
  if (!found || found->exif.size() > 1) return std::nullopt;
  const auto without_tag =
      std::ranges::all_of(found->xmp, xmp_asks_for_no_turn) ? std::optional(1) : std::nullopt;
  if (found->exif.empty()) return without_tag;
  if (!as_text(found->exif[0]).starts_with(kExif)) return std::nullopt;

  const Tiff tiff(found->exif[0].subspan(kExif.size()));
  const auto directory = tiff.first_directory();
  if (!directory || !directory->is_whole) return std::nullopt;
  if (!directory->has(kOrientation)) return without_tag;
  const Tiff::Entry* const entry = directory->only(kOrientation);
  if (entry == nullptr || !entry->is_one(Tiff::kShort) || !entry->value) return std::nullopt;
  const auto orientation = static_cast<int>(tiff.number(*entry->value));
  if (orientation < 2 || orientation > 8) return 1;
  // torchvision looks at one segment, and stops at the highest tag.
  const bool is_sure = is_pillow ? can_be_rewritten(*this, tiff, *directory, 0)
                                 : found->exif_comes_first && !directory->has(0xFFFF);
  return is_sure ? std::optional(orientation) : std::nullopt;
}

bool is_upright(Bytes file) {
  if (as_text(file).starts_with("\x89PNG")) return !has(as_text(file), "eXIf");
  const auto asks_for_no_turn = [](Bytes body) {
    const Tiff tiff(body.subspan(std::min(body.size(), kExif.size())));
    const auto directory = tiff.first_directory();
    return directory && std::ranges::all_of(directory->entries, [&](const Tiff::Entry& entry) {
             return entry.tag != kOrientation ||
                    (entry.is_one(Tiff::kShort) && entry.value && tiff.number(*entry.value) == 1);
           });
  };
  const std::optional<Metadata> found = metadata_of(file);
  return found && std::ranges::all_of(found->exif, asks_for_no_turn);
}

bool is_jpeg_without_tiff(Bytes file) {
  const std::optional<Metadata> found = metadata_of(file);
  return found && found->exif.empty() && !found->lists_pictures;
}

}  // namespace ringloader
