// Reads the directories of TIFF data, which is how a JPEG holds its Exif data and its list of
// pictures.
#pragma once

#include <vector>

#include "image/decode.h"

namespace ringloader {

class Tiff {
 public:
  enum Type : std::uint8_t {
    kByte = 1,
    kText = 2,
    kShort = 3,
    kLong = 4,
    kRational = 5,
    kUndefined = 7,
    kSignedLong = 9,
    kSignedRational = 10,
    kDouble = 12,
  };

  struct Entry {
    std::uint32_t tag = 0;
    std::uint32_t type = 0;
    std::uint32_t count = 0;
    std::optional<Bytes> value;  ///< Empty if it lies outside the data, or its type is unknown.

    [[nodiscard]] bool is_one(Type wanted) const { return type == wanted && count == 1; }
  };
  struct Directory {
    std::vector<Entry> entries;
    bool is_whole = false;  ///< With all values, and with the offset of the next directory.

    /// Null unless just one entry has the tag.
    [[nodiscard]] const Entry* only(std::uint32_t tag) const;
    [[nodiscard]] bool has(std::uint32_t tag) const;
  };

  explicit Tiff(Bytes data) : data_(data) {}

  /// Each is empty if the header or the entries are cut off or malformed.
  [[nodiscard]] std::optional<Directory> first_directory() const;
  [[nodiscard]] std::optional<Directory> directory_at(std::size_t offset) const;

  /// Of up to four bytes, in the data's byte order.
  [[nodiscard]] std::uint32_t number(Bytes bytes) const;

 private:
  Bytes data_;
};

}  // namespace ringloader
