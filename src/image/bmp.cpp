// Uncompressed BMP. The small libraries for it fill a short file up, and widen 16-bit colours
// otherwise than Pillow does.
#include <array>
#include <bit>
#include <vector>

#include "image/codecs.h"

namespace ringloader {
namespace {

constexpr std::size_t kFileHeader = 14;

struct Layout {
  Size size;
  bool top_down = false;
  std::uint32_t bits = 0;
  std::array<std::uint32_t, 3> masks{};
  std::vector<Pixel> palette;
  std::size_t first_row = 0;
};

std::uint32_t number(Bytes file, std::size_t at, std::size_t bytes) {
  if (at + bytes > file.size()) throw ends_early("BMP", file);
  std::uint32_t value = 0;
  for (std::size_t i = bytes; i-- > 0;) value = value << 8 | file[at + i];
  return value;
}

std::array<std::uint32_t, 3> read_masks(Bytes file) {
  std::array<std::uint32_t, 3> masks{};
  for (std::size_t i = 0; i < masks.size(); ++i) {
    masks[i] = number(file, kFileHeader + 40 + 4 * i, 4);
    const std::uint32_t ones = masks[i] == 0 ? 0 : masks[i] >> std::countr_zero(masks[i]);
    if (ones != 31 && ones != 63 && ones != 255) throw Undecodable("the BMP has odd colour masks");
  }
  return masks;
}

Layout read_layout(Bytes file) {
  const std::uint32_t header = number(file, kFileHeader, 4);
  const bool is_old = header == 12;
  if (!is_old && (header < 40 || header > 124)) throw Undecodable("the BMP's header is unknown");
  const std::size_t side = is_old ? 2 : 4;
  const std::int64_t height = static_cast<std::int32_t>(number(file, 18 + side, side));

  Layout layout;
  layout.size = claimed_size(std::abs(height), number(file, 18, side));
  layout.top_down = height < 0;
  const std::uint32_t bits = layout.bits = number(file, 20 + 2 * side, 2);
  const std::uint32_t compression = is_old ? 0 : number(file, 30, 4);
  const bool has_masks = compression == 3 && bits >= 16;
  if (compression != 0 && !has_masks) throw Undecodable("the BMP is compressed");
  if (bits != 1 && bits != 4 && bits != 8 && bits != 16 && bits != 24 && bits != 32) {
    throw Undecodable("the BMP has " + std::to_string(bits) + " bits a pixel");
  }
  layout.masks = has_masks    ? read_masks(file)
                 : bits == 16 ? std::array{0x7C00U, 0x3E0U, 0x1FU}
                              : std::array{0xFF0000U, 0xFF00U, 0xFFU};

  std::size_t at = kFileHeader + header;
  if (bits <= 8) {
    const std::uint32_t listed = is_old ? 0 : number(file, 46, 4);
    for (std::uint32_t i = 0; i < (listed != 0 ? listed : 1U << bits); ++i, at += is_old ? 3 : 4) {
      const std::uint32_t colour = number(file, at, 3);
      layout.palette.push_back(make_pixel(colour >> 16, colour >> 8, colour));
    }
  }
  layout.first_row = number(file, 10, 4);
  // Some programs leave the palette out of that offset.
  if (layout.first_row == kFileHeader + header) layout.first_row = at;
  if (layout.first_row < kFileHeader + header)
    throw Undecodable("the BMP's rows lie in its header");
  return layout;
}

Pixel pixel_at(Bytes row, std::size_t x, const Layout& layout) {
  const std::size_t bits = layout.bits;
  if (bits <= 8) {
    const std::size_t index = row[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1U << bits) - 1);
    if (index >= layout.palette.size()) throw Undecodable("a pixel lies outside the BMP's palette");
    return layout.palette[index];
  }
  const std::uint32_t value = number(row, x * bits / 8, bits / 8);
  const auto channel = [=](std::uint32_t mask) {
    const int shift = std::countr_zero(mask);
    return static_cast<std::uint8_t>(((value & mask) >> shift) * 255 / (mask >> shift));
  };
  return make_pixel(channel(layout.masks[0]), channel(layout.masks[1]), channel(layout.masks[2]));
}

}  // namespace

View decode_bmp(Bytes file, Buffer& storage) {
  const Layout layout = read_layout(file);
  const auto [height, width] = layout.size;
  const std::size_t row_bytes = (std::size_t{layout.bits} * width + 7) / 8;
  const std::size_t stride = (row_bytes + 3) / 4 * 4;
  if (layout.first_row + stride * (height - 1) + row_bytes > file.size()) {
    throw ends_early("BMP", file);
  }
  const View image = make_image(storage, layout.size);
  for (int y = 0; y < height; ++y) {
    const Bytes row = file.subspan(layout.first_row + stride * y, row_bytes);
    Pixel* out = image.row(layout.top_down ? y : height - 1 - y);
    for (int x = 0; x < width; ++x) out[x] = pixel_at(row, x, layout);
  }
  return image;
}

}  // namespace ringloader
