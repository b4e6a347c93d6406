// Decodes the usual PNG: 8 bits a channel, not interlaced, and undamaged.
//
// libpng inflates row by row with zlib and widens the pixels byte by byte, which is slower than
// Pillow. Here libdeflate inflates all at once. Whatever is in doubt is left to libpng.
#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "image/codecs.h"
#include "image/pixels.h"

namespace ringloader {
namespace {

enum ColourType : std::uint8_t { kGrey = 0, kRgb = 2, kIndexed = 3, kRgba = 6 };
enum RowFilter : std::uint8_t { kNone, kSub, kUp, kAverage, kPaeth };

constexpr std::int64_t kMostBytes = 16 << 20;  // Inflated. libpng needs no room for them.

struct Chunks {
  std::vector<std::uint8_t> data;
  Bytes palette;
};

std::optional<Chunks> chunks_of(Bytes file) {
  Chunks chunks;
  chunks.data.reserve(file.size());
  std::string_view before;
  bool has_begun = false;
  for (std::size_t at = 8; at + 12 <= file.size();) {
    const std::size_t length = big_endian(file.subspan(at, 4));
    if (length > file.size() - at - 12) break;
    const std::string_view type = as_text(file.subspan(at + 4, 4));
    const Bytes body = file.subspan(at + 8, length);
    const std::size_t checksum = big_endian(file.subspan(at + 8 + length, 4));
    if (libdeflate_crc32(0, type.data(), 4 + length) != checksum || type == "tRNS") break;
    if (type == "IEND" && body.empty()) return chunks;
    if (type == "IDAT" && (!has_begun || before == type)) {
      has_begun = true;
      chunks.data.insert(chunks.data.end(), body.begin(), body.end());
    } else if (type == "PLTE" && !has_begun && chunks.palette.empty() && length > 0) {
      chunks.palette = body;
    } else if (at > 8 && (type[0] & 0x20) == 0) {  // A capital letter: it may not be skipped.
      break;
    }
    before = type;
    at += 12 + length;
  }
  return std::nullopt;
}

bool inflate_exactly(Bytes in, std::span<std::uint8_t> out) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  std::size_t used = 0;
  // libdeflate ignores the window that the first byte declares, and zlib need not.
  const bool fits = !in.empty() && (in[0] == 0x78 || out.size() <= 256U << (in[0] >> 4));
  return fits && inflater &&
         libdeflate_zlib_decompress_ex(inflater.get(), in.data(), in.size(), out.data(), out.size(),
                                       &used, nullptr) == LIBDEFLATE_SUCCESS &&
         used == in.size();
}

using Lanes = std::int16_t __attribute__((vector_size(16)));
using ByteLanes = std::uint8_t __attribute__((vector_size(8)));

/// Of the three neighbours, the one that is nearest to `left + above - corner`.
template <typename T>
T paeth(T left, T above, T corner) {
  const T limit = corner + corner + corner - left - above;
  const T low = left < above ? left : above;
  const T high = left < above ? above : left;
  const T inner = high <= limit ? low : corner;
  return limit <= low ? high : inner;
}

/// Each pixel waits for the one on its left, so its channels are the lanes of a vector.
/// It reads up to 7 bytes past both rows.
template <int Depth>
void add_predictions(std::span<std::uint8_t> row, const std::uint8_t* above, auto predict) {
  using T = std::conditional_t<Depth == 1, int, Lanes>;
  const auto load = [](const std::uint8_t* from) -> T {
    if constexpr (Depth == 1) {
      return *from;
    } else {
      ByteLanes bytes;
      std::memcpy(&bytes, from, sizeof bytes);
      return __builtin_convertvector(bytes, Lanes);
    }
  };
  T left{};
  T corner{};
  for (std::size_t at = 0; at < row.size(); at += Depth) {
    const T up = load(above + at);
    left = (load(&row[at]) + predict(left, up, corner)) & 0xFF;
    corner = up;
    if constexpr (Depth == 1) {
      row[at] = static_cast<std::uint8_t>(left);
    } else {
      const auto bytes = __builtin_convertvector(left, ByteLanes);
      std::memcpy(&row[at], &bytes, Depth);
    }
  }
}

template <int Depth>
void unfilter(std::uint8_t filter, std::span<std::uint8_t> row, const std::uint8_t* above) {
  if (filter == kUp) {
    std::transform(row.begin(), row.end(), above, row.begin(), std::plus<std::uint8_t>());
  } else if (filter == kSub) {
    add_predictions<Depth>(row, above, [](auto left, auto, auto) { return left; });
  } else if (filter == kAverage) {
    add_predictions<Depth>(row, above, [](auto left, auto up, auto) { return (left + up) >> 1; });
  } else if (filter == kPaeth) {
    add_predictions<Depth>(row, above, [](auto... around) { return paeth(around...); });
  }
}

/// False if an index lies outside the palette.
bool look_up(ByteImage indices, Bytes palette, View out) {
  std::array<Pixel, 256> colours{};
  const std::size_t entries = palette.size() / 3;
  if (entries > colours.size() || palette.size() % 3 != 0) return false;
  for (std::size_t at = 0; at < entries; ++at) {
    colours[at] = make_pixel(palette[3 * at], palette[3 * at + 1], palette[3 * at + 2]);
  }
  for (int y = 0; y < out.size.height; ++y) {
    const std::span row(indices.data + y * indices.row_stride, out.size.width);
    if (std::ranges::max(row) >= entries) return false;
    std::ranges::transform(row, out.row(y), [&](std::uint8_t index) { return colours[index]; });
  }
  return true;
}

}  // namespace

std::optional<View> decode_plain_png(Bytes file, Size size, Rect region, Buffer& storage) {
  const std::uint8_t type = file[25];
  const int depth = type == kRgb ? 3 : type == kRgba ? 4 : 1;
  if (file[24] != 8 || big_endian(file.subspan(26, 3)) != 0 || size.area() * depth > kMostBytes)
    return std::nullopt;
  auto chunks = depth > 1 || type == kGrey || type == kIndexed ? chunks_of(file) : std::nullopt;
  if (!chunks || chunks->palette.empty() == (type == kIndexed)) return std::nullopt;

  // Each row begins with the number of its filter. Above the first lies a row of zeros.
  const std::ptrdiff_t stride = std::ptrdiff_t{depth} * size.width + 1;
  const std::ptrdiff_t bytes = stride * size.height;
  Buffer memory;
  std::uint8_t* const rows = memory.reset(stride + bytes + sizeof(ByteLanes)) + stride;
  std::fill(rows - stride, rows, 0);
  if (!inflate_exactly(chunks->data, {rows, rows + bytes})) return std::nullopt;
  chunks->data = std::vector<std::uint8_t>();
  const auto undo = depth == 1 ? unfilter<1> : depth == 3 ? unfilter<3> : unfilter<4>;
  for (int y = 0; y < size.height; ++y) {
    std::uint8_t* const row = rows + y * stride;
    if (*row > kPaeth) return std::nullopt;
    if (y >= region.rows.end) continue;
    undo(*row, {row + 1, static_cast<std::size_t>(depth) * region.columns.end}, row + 1 - stride);
  }

  const ByteImage part = ByteImage{rows + 1, stride, depth, depth > 1 ? 1 : 0}.from(region);
  const View image = make_image(storage, region.size());
  if (type != kIndexed) unpack(part, image);
  if (type == kIndexed && !look_up(part, chunks->palette, image)) return std::nullopt;
  return image;
}

}  // namespace ringloader
