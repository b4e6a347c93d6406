#include "pipeline/rows.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <type_traits>

#include "io/streaming.h"

namespace ringloader {
namespace {

constexpr std::size_t kLine = 64;

/// Calls `body` with `run` as a compile-time constant if it is a common one, so that memcpy
/// inlines.
template <typename Body>
void with_run(std::size_t run, Body body) {
  switch (run) {
    case 1:
      return body(std::integral_constant<std::size_t, 1>());
    case 2:
      return body(std::integral_constant<std::size_t, 2>());
    case 4:
      return body(std::integral_constant<std::size_t, 4>());
    case 8:
      return body(std::integral_constant<std::size_t, 8>());
    case 16:
      return body(std::integral_constant<std::size_t, 16>());
    default:
      return body(run);
  }
}

template <typename Run>
std::byte* copy_loops(const std::byte* in, std::span<const Dimension> loops, Run run,
                      std::byte* out) {
  const auto [length, stride] = loops.front();
  if (loops.size() == 2 && loops[1].length < length) {  // As for a window of a table's columns.
    const std::size_t step = loops[1].length * run;
    for (std::int64_t column = 0; column < loops[1].length; ++column) {
      const std::byte* const from = in + column * loops[1].stride;
      for (std::int64_t i = 0; i < length; ++i) {
        std::memcpy(out + i * step + column * run, from + i * stride, run);
      }
    }
    return out + length * step;
  }
  for (std::int64_t i = 0; i < length; ++i) {
    if (loops.size() > 1) {
      out = copy_loops(in + i * stride, loops.subspan(1), run, out);
    } else {
      std::memcpy(out, in + i * stride, run);
      out += run;
    }
  }
  return out;
}

}  // namespace

Rows::Rows(const std::byte* data, std::span<const Dimension> dimensions, std::size_t element_size)
    : data_(data),
      dimensions_(dimensions.begin(), dimensions.end()),
      element_size_(element_size),
      row_bytes_(element_size),
      run_(element_size) {
  if (dimensions.empty()) throw std::invalid_argument("an array without dimensions has no rows");
  for (std::size_t axis = dimensions.size() - 1; axis > 0; --axis) {
    const Dimension dimension = dimensions[axis];
    row_bytes_ *= dimension.length;
    if (dimension.length == 1) continue;
    if (loops_.empty() && dimension.stride == static_cast<std::int64_t>(run_)) {
      run_ *= dimension.length;
    } else {
      loops_.push_back(dimension);
    }
  }
  std::ranges::reverse(loops_);
}

Rows::Axes Rows::axes_by_stride() const {
  Axes axes(dimensions_.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes.begin() + 1, axes.end(), {}, [this](std::size_t axis) {
    return std::pair(-std::abs(dimensions_[axis].stride), axis);
  });
  return axes;
}

Rows Rows::in_memory_order() const {
  decltype(dimensions_) sorted;
  for (const std::size_t axis : axes_by_stride()) sorted.push_back(dimensions_[axis]);
  return {data_, {sorted.data(), sorted.size()}, element_size_};
}

Rows Rows::gathered(const std::byte* out, std::int64_t count) const {
  auto dense = dimensions_;
  dense.front().length = count;
  auto stride = static_cast<std::int64_t>(element_size_);
  const Axes axes = axes_by_stride();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    dense[*axis].stride = stride;
    stride *= dense[*axis].length;
  }
  return {out, {dense.data(), dense.size()}, element_size_};
}

void Rows::resolve(std::span<std::int64_t> rows, bool wrap) const {
  const std::int64_t length = count();
  const auto is_outside = [=](std::int64_t at) {
    return static_cast<std::uint64_t>(at) >= static_cast<std::uint64_t>(length);
  };
  if (std::ranges::none_of(rows, is_outside)) return;
  for (std::int64_t& at : rows) {
    if (at < 0 && wrap) at += length;
    if (is_outside(at)) throw std::out_of_range("an index is out of range");
  }
}

void Rows::gather(std::span<const std::int64_t> rows, std::byte* out,
                  std::size_t batch_rows) const {
  if (row_bytes_ == 0) return;
  constexpr std::size_t kLongRow = std::size_t{4} << 10;
  constexpr std::size_t kBeyondACoresCache = std::size_t{2} << 20;
  constexpr std::size_t kBeyondASharedCache = std::size_t{8} << 20;
  if (loops_.empty() && run_ >= kLongRow && batch_rows * run_ >= kBeyondACoresCache &&
      count() * run_ >= kBeyondASharedCache) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::int64_t next = rows[std::min(i + 1, rows.size() - 1)];
      copy_streaming({row(rows[i]), run_}, out + i * run_, row(next));
    }
    return;
  }
  // Shuffled rows miss the cache, and the CPU cannot guess them.
  const std::size_t ahead = run_ <= kLine ? 32 : 12;
  const std::size_t prefetched = std::min<std::size_t>(run_, 4 * kLine);
  const std::span<const Dimension> loops(loops_.data(), loops_.size());
  with_run(run_, [&](auto run) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (i + ahead < rows.size()) {
        const std::byte* coming = row(rows[i + ahead]);
        for (std::size_t at = 0; at < prefetched; at += kLine) __builtin_prefetch(coming + at);
      }
      if (loops.empty()) {
        std::memcpy(out + i * run, row(rows[i]), run);
      } else {
        copy_loops(row(rows[i]), loops, run, out + i * row_bytes_);
      }
    }
  });
}

void Rows::prefetch(std::int64_t row) const {
  const std::int64_t length = std::min<std::int64_t>(dimensions_.front().stride, 4096);
  for (std::int64_t at = 0; at < length; at += kLine) __builtin_prefetch(this->row(row) + at);
}

Size Rows::image_size() const {
  const auto shape = row_dimensions();
  constexpr std::int64_t kLongest = 1 << 24;
  if (shape.size() != 3 || (shape[2].length != 1 && shape[2].length != 3) ||
      std::max(shape[0].length, shape[1].length) > kLongest || row_bytes_ == 0 ||
      row_bytes_ != static_cast<std::size_t>(shape[0].length * shape[1].length * shape[2].length)) {
    throw std::invalid_argument("the rows are not images");
  }
  return {static_cast<int>(shape[0].length), static_cast<int>(shape[1].length)};
}

ByteImage Rows::image(std::int64_t row) const {
  const auto shape = row_dimensions();
  return {.data = reinterpret_cast<const std::uint8_t*>(this->row(row)),
          .row_stride = shape[0].stride,
          .pixel_stride = shape[1].stride,
          .channel_stride = shape[2].length == 1 ? 0 : shape[2].stride};
}

}  // namespace ringloader
