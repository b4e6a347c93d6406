#include "image/decode.h"

#include <gtest/gtest.h>

#include <array>

#include "test_images.h"

namespace ringloader::testing {
namespace {

/// Empty if the file is declined.
std::vector<Pixel> decoded(const File& file, std::optional<Rect> region = {}) {
  Buffer storage;
  const auto info = probe(file);
  if (!info || info->size.area() > 1'000'000) return {};
  const auto view = decode(file, *info, region.value_or(Rect::whole(info->size)), storage);
  return view ? pixels_of(*view) : std::vector<Pixel>{};
}

std::vector<Pixel> cut(const std::vector<Pixel>& whole, Size size, Rect region) {
  std::vector<Pixel> copy = whole;
  return pixels_of(View{copy.data(), size.width, size}.part(region));
}

std::array<File, 4> one_of_each() {
  const Picture picture({23, 31}, 1);
  return {encode_jpeg(picture, {.sampling = {2, 2}}), encode_jpeg(picture, {.progressive = true}),
          encode_png(picture), encode_lossless_webp(picture)};
}

TEST(Decode, ACropOfAJpegEqualsThatPartOfTheWhole) {
  constexpr std::array<Sampling, 8> kSamplings{
      {{1, 1}, {2, 1}, {2, 2}, {2, 2}, {1, 2}, {4, 1}, {4, 2}, {3, 1}}};
  Choices choose(1);
  for (unsigned round = 0; round < 600; ++round) {
    const Size size = choose.size(round % 3 == 0 ? 10 : 90);
    const JpegOptions options{.sampling = kSamplings.at(choose.between(0, 7)),
                              .grey = round % 7 == 0,
                              .progressive = round % 5 == 0,
                              .restart_interval = choose.coin() ? 0 : choose.between(1, 9)};
    const File file = encode_jpeg(Picture(size, round), options);
    const auto whole = decoded(file);
    ASSERT_EQ(whole.size(), size.area()) << "round " << round;
    for (int crop = 0; crop < 12; ++crop) {
      const Rect region = choose.part_of(size);
      ASSERT_EQ(decoded(file, region), cut(whole, size, region)) << "round " << round;
    }
  }
}

TEST(Decode, LosslessFormatsGiveThePictureBack) {
  Choices choose(2);
  for (unsigned round = 0; round < 20; ++round) {
    const Picture picture(choose.size(40), round);
    const Rect region = choose.part_of(picture.view.size);
    const auto expected = pixels_of(picture.view.part(region));
    EXPECT_EQ(decoded(encode_png(picture), region), expected);
    EXPECT_EQ(decoded(encode_lossless_webp(picture), region), expected);
  }
}

TEST(Decode, EveryTruncationIsDeclinedEvenForACropAboveIt) {
  for (const File& file : one_of_each()) {
    ASSERT_FALSE(decoded(file).empty());
    for (auto end = file.begin(); end != file.end(); ++end) {
      ASSERT_TRUE(decoded(File(file.begin(), end), Rect::whole({1, 1})).empty())
          << end - file.begin();
    }
  }
}

TEST(Decode, AMarkerBelowTheCropIsNoticed) {
  File file = encode_jpeg(Picture({64, 64}, 1), {});
  file[file.size() - 20] = 0xFF;
  file[file.size() - 19] = 0xC4;
  EXPECT_FALSE(probe(file));
}

TEST(Decode, DamagedFilesAreDeclinedOrDecodedInFull) {
  Choices choose(3);
  int declined = 0;
  for (const File& original : one_of_each()) {
    for (int round = 0; round < 1500; ++round) {
      File file = original;
      for (int hit = choose.between(1, 3); hit > 0; --hit) {
        const int last = static_cast<int>(file.size()) - 1;
        file[choose.between(0, choose.coin() ? 200 : last)] = choose.between(0, 255);
      }
      const auto pixels = decoded(file);
      declined += pixels.empty() ? 1 : 0;
      if (!pixels.empty()) {
        ASSERT_EQ(pixels.size(), probe(file).value_or(ImageInfo{}).size.area());
      }
    }
  }
  EXPECT_GT(declined, 1500);
}

}  // namespace
}  // namespace ringloader::testing
