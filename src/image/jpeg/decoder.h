// Our own decoder for the usual JPEGs: 8 bits, grey or YCbCr, and either progressive or baseline
// with one scan. It gives libjpeg-turbo's pixels or declines, and decodes only the blocks under a
// region. It is safe on any bytes, but equals Pillow only on files that `probe` accepts.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "image/decode.h"

namespace ringloader {

/// Where some of a file's blocks start, with what else is needed to decode from there.
/// It is stored on disks: a change to its meaning needs a new version of cache/index_folder.h.
using SeekIndex = std::span<const std::uint64_t>;

/// One thread's. It keeps its working memory from file to file.
class JpegDecoder {
 public:
  JpegDecoder();
  ~JpegDecoder();
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  struct Seeking {
    SeekIndex known = {};      ///< One that was made of the same bytes, or none.
    bool makes_index = false;  ///< If none is known.
  };

  /// As `ringloader::decode`.
  std::optional<View> decode(Bytes file, Rect region, Seeking seeking, Buffer& storage);

  /// The same in two steps. After the first, the second gives any rows of the region, as often as
  /// it is called. They are counted from its top. Without `storage` they last until the next call.
  bool decode_samples(Bytes file, Rect region, Seeking seeking);
  View pixels_of(Range rows, Buffer* storage = nullptr);

  /// Whether it is a file of this decoder's kind, and its tables are whole.
  bool has_sound_header(Bytes file);

  /// The one that the last call made, or none. It takes about 3% of the file's size, or up to an
  /// eighth if that is progressive. A file too small for that gets none.
  [[nodiscard]] SeekIndex new_index() const { return new_index_; }

  /// About how many times as long the last call would have taken with no index to use or to make.
  [[nodiscard]] double cost_without_index() const { return cost_without_index_; }

 private:
  using Sink = std::function<void(std::size_t row, const std::int16_t* blocks)>;
  struct Memory;
  bool decode_baseline(Rect units, Seeking seeking, const Sink& sink);
  bool decode_progressive(Rect units, Seeking seeking, const Sink& sink);

  std::unique_ptr<Memory> memory_;
  std::vector<std::uint64_t> new_index_;
  double cost_without_index_ = 1;
};

}  // namespace ringloader
