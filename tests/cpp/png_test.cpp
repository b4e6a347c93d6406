#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "image/codecs.h"
#include "test_images.h"

namespace ringloader::testing {
namespace {

void add_number(File& file, std::size_t number) {
  for (const int shift : {24, 16, 8, 0}) file.push_back(static_cast<std::uint8_t>(number >> shift));
}

void add_chunk(File& file, std::string_view type, Bytes body) {
  add_number(file, body.size());
  const std::size_t start = file.size();
  for (const char letter : type) file.push_back(letter);
  for (const std::uint8_t byte : body) file.push_back(byte);
  add_number(file, crc32_z(0, &file[start], file.size() - start));
}

enum class Flaw : std::uint8_t {
  none,
  filter,
  short_rows,
  long_rows,
  checksum,
  gap,
  palette,
  window
};

/// Of random bytes, with a random filter for each row.
File png_of(Choices& choose, Size size, int type, Flaw flaw) {
  const auto noise = [&](int count) {
    File bytes(count);
    const int most = choose.coin() ? 3 : 255;  // Small values make ties.
    for (std::uint8_t& byte : bytes) byte = choose.between(0, most);
    return bytes;
  };
  const int stride = size.width * (type == 2 ? 3 : type == 6 ? 4 : 1) + 1;
  File rows = noise(stride * size.height + (flaw == Flaw::long_rows ? 1 : 0));
  for (std::size_t at = 0; at < rows.size(); at += stride) rows[at] = choose.between(0, 4);
  if (flaw == Flaw::filter) rows[rows.size() - stride] = 5;
  if (flaw == Flaw::short_rows) rows.pop_back();
  uLongf length = compressBound(rows.size());
  File data(length);
  compress(data.data(), &length, rows.data(), rows.size());
  data.resize(length);
  if (flaw == Flaw::checksum) data.back() ^= 1;
  if (flaw == Flaw::window)
    std::ranges::copy(std::array<std::uint8_t, 2>{0x08, 0x1D}, data.begin());

  File file{0x89, 'P', 'N', 'G', '\r', '\n', 0x1A, '\n'};
  File header;
  add_number(header, size.width);
  add_number(header, size.height);
  for (const int byte : {8, type, 0, 0, 0}) header.push_back(byte);
  add_chunk(file, "IHDR", header);
  if ((type == 3) != (flaw == Flaw::palette)) add_chunk(file, "PLTE", noise(768));
  const int first = choose.coin() ? 0 : 5;
  add_chunk(file, "IDAT", Bytes(data).first(first));
  if (flaw == Flaw::gap) add_chunk(file, "prIv", {});
  add_chunk(file, "IDAT", Bytes(data).subspan(first));
  add_chunk(file, "IEND", {});
  return file;
}

constexpr std::array kColourTypes{0, 2, 3, 6};

TEST(PlainPng, EqualsLibpng) {
  Choices choose(1);
  for (int round = 0; round < 400; ++round) {
    const Size size = choose.size(round % 3 == 0 ? 4 : 70);
    const File file = png_of(choose, size, kColourTypes.at(round % 4), Flaw::none);
    const Rect region = round % 5 == 0 ? Rect::whole(size) : choose.part_of(size);
    Buffer ours;
    Buffer theirs;
    const auto image = decode_plain_png(file, size, region, ours);
    ASSERT_EQ(image ? pixels_of(*image) : std::vector<Pixel>(),
              pixels_of(decode_any_png(file, theirs).part(region)))
        << round;
  }
}

TEST(PlainPng, LeavesFlawsToLibpngThoughTheyLieBelowTheRegion) {
  Choices choose(2);
  for (const Flaw flaw : {Flaw::filter, Flaw::short_rows, Flaw::long_rows, Flaw::checksum,
                          Flaw::gap, Flaw::palette, Flaw::window}) {
    for (const int type : kColourTypes) {
      Buffer storage;
      const File file = png_of(choose, {19, 17}, type, flaw);
      EXPECT_FALSE(decode_plain_png(file, {19, 17}, Rect::whole({1, 1}), storage));
    }
  }
}

}  // namespace
}  // namespace ringloader::testing
