// For libFuzzer: on any bytes, the BMP and PNM decoders refuse or give an image that depends on
// nothing but those bytes, and that the file is long enough to hold.
#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "image/codecs.h"
#include "seeds.h"

namespace {

using namespace ringloader;

std::string little_endian(std::initializer_list<std::uint32_t> numbers) {
  return {reinterpret_cast<const char*>(numbers.begin()), 4 * numbers.size()};
}

std::string bmp(std::uint32_t bits, std::int32_t height, const std::string& masks = "") {
  const std::string palette(bits <= 8 ? 4 << bits : 0, 'p');
  const auto start = static_cast<std::uint32_t>(54 + masks.size() + palette.size());
  return "BM" + little_endian({0, 0, start, 40, 5, static_cast<std::uint32_t>(height)}) +
         little_endian({1 | bits << 16, masks.empty() ? 0U : 3U, 0, 0, 0, 0, 0}) + masks + palette +
         std::string(64, '\x21');
}

/// Empty if the file is refused. What is not written stays as the `filling`.
std::vector<Pixel> decoded(Bytes file, std::uint8_t filling) {
  Buffer storage;
  constexpr std::size_t kUsual = 1 << 14;
  std::fill_n(storage.reset(kUsual), kUsual, filling);
  std::vector<Pixel> pixels;
  try {
    const View image = decode_any(file, storage);
    if (std::cmp_greater(image.size.area(), 8 * file.size())) std::abort();
    for (int y = 0; y < image.size.height; ++y) {
      for (const Pixel pixel : std::span(image.row(y), image.size.width)) {
        pixels.push_back(pixel & 0xFFFFFF);
      }
    }
  } catch (const Undecodable&) {
    pixels.clear();
  }
  return pixels;
}

}  // namespace

std::vector<std::string> seeds() {
  return {bmp(1, 3),
          bmp(4, -3),
          bmp(8, 3),
          bmp(16, 3),
          bmp(24, -3),
          bmp(32, 3),
          bmp(16, 3, little_endian({0xF800, 0x7E0, 0x1F})),
          bmp(32, 3, little_endian({0xFF0000, 0xFF00, 0xFF})),
          "P1 3 2 0 1 0 110",
          "P2 # note\n2 2 9 0 3 6 9",
          "P3 1 2 1000 1 2 3 4 5 999",
          "P4 9 2\nabcd",
          "P5 2 2 255\nabcd",
          "P6 1 2 65535\nabcdefghijkl"};
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0 || (data[0] != 'B' && data[0] != 'P')) return -1;
  if (decoded({data, size}, 0) != decoded({data, size}, 255)) std::abort();
  return 0;
}
