#include "image/tiff.h"

#include <array>

#include "image/codecs.h"

namespace ringloader {

using namespace std::string_view_literals;

bool Tiff::Directory::has(std::uint32_t tag) const {
  return std::ranges::count(entries, tag, &Entry::tag) > 0;
}

const Tiff::Entry* Tiff::Directory::only(std::uint32_t tag) const {
  const bool is_single = std::ranges::count(entries, tag, &Entry::tag) == 1;
  return is_single ? &*std::ranges::find(entries, tag, &Entry::tag) : nullptr;
}

std::uint32_t Tiff::number(Bytes bytes) const {
  std::uint32_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value = value << 8 | bytes[data_[0] == 'I' ? bytes.size() - 1 - i : i];
  }
  return value;
}

std::optional<Tiff::Directory> Tiff::first_directory() const {
  const std::string_view text = as_text(data_);
  if (text.size() < 8 || !(text.starts_with("II*\0"sv) || text.starts_with("MM\0*"sv))) {
    return std::nullopt;
  }
  return directory_at(number(data_.subspan(4, 4)));
}

std::optional<Tiff::Directory> Tiff::directory_at(std::size_t offset) const {
  constexpr std::size_t kEntryBytes = 12;
  constexpr std::array<std::size_t, 14> kSizes{0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4};
  if (offset + 2 > data_.size()) return std::nullopt;
  const std::size_t end = offset + 2 + kEntryBytes * number(data_.subspan(offset, 2));
  if (end > data_.size()) return std::nullopt;
  Directory directory{{}, end + 4 <= data_.size()};
  for (std::size_t at = offset + 2; at < end; at += kEntryBytes) {
    const auto field = [&](std::size_t from, std::size_t bytes) {
      return number(data_.subspan(at + from, bytes));
    };
    Entry entry{field(0, 2), field(2, 2), field(4, 4), {}};
    const std::size_t each = entry.type < kSizes.size() ? kSizes[entry.type] : 0;
    const std::size_t bytes = each * entry.count;
    const std::size_t place = bytes <= 4 ? at + 8 : field(8, 4);
    if (each > 0 && place + bytes <= data_.size()) entry.value = data_.subspan(place, bytes);
    directory.is_whole &= entry.value.has_value();
    directory.entries.push_back(entry);
  }
  return directory;
}

}  // namespace ringloader
