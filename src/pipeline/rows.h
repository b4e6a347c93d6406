// An array in someone else's memory, read a row at a time.
#pragma once

#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

#include "image/pixels.h"

namespace ringloader {

struct Dimension {
  std::int64_t length = 0;
  std::int64_t stride = 0;  ///< In bytes; it may be zero or negative.
};

/// The first dimension counts rows, which may overlap. It never changes, so threads may share it.
class Rows {
 public:
  Rows(const std::byte* data, std::span<const Dimension> dimensions, std::size_t element_size);

  [[nodiscard]] std::int64_t count() const { return dimensions_.front().length; }
  [[nodiscard]] std::size_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] const std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t element_size() const { return element_size_; }
  [[nodiscard]] std::span<const Dimension> dimensions() const {
    return {dimensions_.data(), dimensions_.size()};
  }
  [[nodiscard]] std::span<const Dimension> row_dimensions() const {
    return dimensions().subspan(1);
  }

  /// With each row's dimensions in the order in which they are quickest to copy.
  [[nodiscard]] Rows in_memory_order() const;

  /// With these dimensions, what `in_memory_order().gather` makes of `count` rows at `out`.
  [[nodiscard]] Rows gathered(const std::byte* out, std::int64_t count) const;

  /// Throws std::out_of_range unless all are rows. If `wrap`, negative ones count from the end, and
  /// are rewritten.
  void resolve(std::span<std::int64_t> rows, bool wrap) const;

  /// Copies resolved rows into a dense array. They may be a part of a batch of `batch_rows`.
  void gather(std::span<const std::int64_t> rows, std::byte* out, std::size_t batch_rows = 0) const;

  /// Asks for the first few KiB of a resolved row, if they lie side by side.
  void prefetch(std::int64_t row) const;

  /// Throws std::invalid_argument unless rows are bytes by height, width, and 1 or 3 channels.
  [[nodiscard]] Size image_size() const;
  [[nodiscard]] ByteImage image(std::int64_t row) const;

 private:
  using Axes = boost::container::small_vector<std::size_t, 5>;
  [[nodiscard]] Axes axes_by_stride() const;

  [[nodiscard]] const std::byte* row(std::int64_t at) const {
    return data_ + at * dimensions_.front().stride;
  }

  const std::byte* data_;
  boost::container::small_vector<Dimension, 5> dimensions_;
  std::size_t element_size_;
  std::size_t row_bytes_;
  /// A row as loops, outermost first, around a run of adjacent bytes.
  boost::container::small_vector<Dimension, 4> loops_;
  std::size_t run_;
};

}  // namespace ringloader
