// Our own decoder for plain baseline JPEGs: 8 bits, one scan, no restart markers; grey, or YCbCr at
// 4:4:4, 4:2:2 or 4:2:0. It gives libjpeg-turbo's pixels or declines, and decodes only the blocks
// under a region. It is safe on any bytes, but equals Pillow only on files that `probe` accepts.
#pragma once

#include <memory>
#include <vector>

#include "image/decode.h"

namespace ringloader {

/// Where some of a file's blocks start, with the DC coefficients before them.
using SeekIndex = std::span<const std::uint64_t>;

/// One thread's. It keeps its working memory from file to file.
class BaselineDecoder {
 public:
  BaselineDecoder();
  ~BaselineDecoder();
  BaselineDecoder(const BaselineDecoder&) = delete;
  BaselineDecoder& operator=(const BaselineDecoder&) = delete;

  struct Seeking {
    SeekIndex known = {};      ///< One that was made of the same bytes, or none.
    bool makes_index = false;  ///< If none is known.
  };

  /// As `ringloader::decode`.
  std::optional<View> decode(Bytes file, Rect region, Seeking seeking, Buffer& storage);

  /// Whether it is a file of this decoder's kind, and its tables are whole.
  bool has_sound_header(Bytes file);

  /// The one that the last call made, or none. It takes 3% of the scan's size at most, and a file
  /// too small for that gets none.
  [[nodiscard]] SeekIndex new_index() const { return new_index_; }

 private:
  struct Memory;
  std::unique_ptr<Memory> memory_;
  std::vector<std::uint64_t> new_index_;
};

}  // namespace ringloader
