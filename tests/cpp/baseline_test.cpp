// Our JPEG decoder against libjpeg-turbo.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "baseline_check.h"
#include "image/baseline/samples.h"
#include "image/jpeg_markers.h"
#include "image/targets.h"

namespace ringloader::testing {
namespace {

class Baseline : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!baseline::has_kernels()) GTEST_SKIP() << "libjpeg-turbo decodes everything on this CPU";
  }
  void TearDown() override { force_vector_target(""); }

  Outcome whole(const File& file) {
    return check_.compare(file, Rect::whole(probe(file).value_or(ImageInfo{}).size));
  }

  BaselineCheck check_;
};

constexpr std::array<Sampling, 3> kSamplings{{{1, 1}, {2, 1}, {2, 2}}};

std::size_t find_marker(const File& file, Marker marker) {
  const std::array<std::uint8_t, 2> wanted{0xFF, marker};
  return std::ranges::search(file, wanted).begin() - file.begin();
}

TEST_F(Baseline, EqualsLibjpegAtEverySamplingAndQuality) {
  Choices choose(1);
  for (int quality = 1; quality <= 100; ++quality) {
    for (unsigned form = 0; form < 12; ++form) {
      const Size size{choose.between(1, 70), choose.between(5, 70)};
      const File file = encode_jpeg(textured(size, choose), {.sampling = kSamplings.at(form % 3),
                                                             .grey = form % 4 == 3,
                                                             .quality = quality,
                                                             .has_own_codes = choose.coin()});
      ASSERT_EQ(whole(file), Outcome::equal) << "quality " << quality << ", form " << form;
      ASSERT_EQ(check_.compare(file, choose.part_of(size)), Outcome::equal)
          << "quality " << quality << ", form " << form;
    }
  }
}

TEST_F(Baseline, EqualsLibjpegOnLargerFilesOnEveryTarget) {
  Choices choose(2);
  for (const std::string& target : vector_targets()) {
    force_vector_target(target);
    for (unsigned round = 0; round < 12 && baseline::has_kernels(); ++round) {
      const Size size{choose.between(100, 400), choose.between(100, 400)};
      const File file = encode_jpeg(textured(size, choose), {.sampling = kSamplings.at(round % 3),
                                                             .grey = round % 4 == 3,
                                                             .quality = choose.between(60, 100),
                                                             .has_own_codes = choose.coin()});
      for (int crop = 0; crop < 4; ++crop) {
        ASSERT_EQ(check_.compare(file, choose.part_of(size)), Outcome::equal)
            << target << ", round " << round;
      }
    }
  }
}

TEST_F(Baseline, EqualsLibjpegOnAScanOfSeveralRounds) {
  const File file = encode_jpeg(Picture({700, 900}, 1), {.quality = 100});
  ASSERT_GT(file.size(), 1'000'000);
  EXPECT_EQ(whole(file), Outcome::equal);
  EXPECT_EQ(check_.compare(file, {{400, 410}, {3, 899}}), Outcome::equal);
}

TEST_F(Baseline, EqualsLibjpegWhereLanesNeverFallIntoStep) {
  Picture flat({1600, 1600}, 1);
  for (int y = 0; y < 1600; ++y) std::fill_n(flat.view.row(y), 1600, make_pixel(9, 200, 70));
  for (const Sampling sampling : kSamplings) {
    EXPECT_EQ(whole(encode_jpeg(flat, {.sampling = sampling, .has_own_codes = true})),
              Outcome::equal);
  }
}

TEST_F(Baseline, AnIndexIsUnderFourPercentOfItsFileAndIsReallyUsed) {
  File file = encode_jpeg(Picture({300, 400}, 1), {});
  BaselineDecoder decoder;
  Buffer storage;
  const Rect bottom{{250, 300}, {100, 200}};
  const auto expected =
      pixels_of(decoder.decode(file, bottom, {.makes_index = true}, storage).value_or(View{}));
  const std::vector index(decoder.new_index().begin(), decoder.new_index().end());
  EXPECT_GT(index.size(), 10);
  EXPECT_LT(index.size() * sizeof(index[0]), file.size() / 25);

  // Only a decoder that skips the top can miss that it is gone.
  const auto top = std::span(file).subspan(file.size() / 10, file.size() / 2);
  std::ranges::replace_if(top, [](int byte) { return byte != 0xFF && byte != 0; }, 0x55);
  ASSERT_FALSE(expected.empty());
  EXPECT_EQ(pixels_of(decoder.decode(file, bottom, {index}, storage).value_or(View{})), expected);
  EXPECT_NE(pixels_of(decoder.decode(file, bottom, {}, storage).value_or(View{})), expected);
}

TEST_F(Baseline, LeavesAllThatIsNotPlainToLibjpeg) {
  const Picture picture({40, 40}, 1);
  for (const JpegOptions& options : {JpegOptions{.progressive = true},
                                     {.restart_interval = 2},
                                     {.sampling = {1, 2}},
                                     {.sampling = {4, 1}},
                                     {.sampling = {4, 2}},
                                     {.sampling = {3, 1}}}) {
    EXPECT_EQ(whole(encode_jpeg(picture, options)), Outcome::declined);
  }
  EXPECT_EQ(whole(encode_jpeg(Picture({40, 4}, 1), {.sampling = {2, 2}})), Outcome::declined);

  File rgb = encode_jpeg(picture, {});
  rgb.erase(rgb.begin() + 2, rgb.begin() + 20);  // Without JFIF's segment, Adobe's decides.
  ASSERT_EQ(whole(rgb), Outcome::equal);
  rgb.insert(rgb.begin() + 2,
             {0xFF, kApp14, 0, 14, 'A', 'd', 'o', 'b', 'e', 0, 100, 0, 0, 0, 0, 0});
  EXPECT_EQ(whole(rgb), Outcome::declined);
}

TEST_F(Baseline, DeclinesAScanThatEndsEarly) {
  const File file = encode_jpeg(Picture({24, 24}, 1), {});
  for (std::size_t end = find_marker(file, kStartOfScan) + 14; end < file.size() - 3; ++end) {
    File cut(file.begin(), file.begin() + static_cast<std::ptrdiff_t>(end));
    cut.insert(cut.end(), {0xFF, kEndOfImage});
    ASSERT_EQ(whole(cut), Outcome::declined) << end;
  }
}

TEST_F(Baseline, DeclinesValuesAtWhichBuildsOfLibjpegDiffer) {
  File file = encode_jpeg(Picture({24, 24}, 1), {.quality = 100});
  std::fill_n(&file[find_marker(file, kQuantTables) + 5], 64, 40);
  EXPECT_EQ(whole(file), Outcome::declined);
}

TEST_F(Baseline, ADamagedFileIsDeclinedOrGivesLibjpegsPixels) {
  Choices choose(3);
  std::map<Outcome, int> outcomes;
  for (unsigned round = 0; round < 24; ++round) {
    const Size size{choose.between(20, 130), choose.between(20, 130)};
    const File original = encode_jpeg(textured(size, choose), {.sampling = kSamplings.at(round % 3),
                                                               .grey = round % 8 == 7,
                                                               .has_own_codes = choose.coin()});
    const int last = static_cast<int>(original.size()) - 1;
    for (int attempt = 0; attempt < 100; ++attempt) {
      File file = original;
      file[choose.between(0, choose.coin() ? std::min(last, 620) : last)] = choose.between(0, 255);
      ++outcomes[check_.compare(file, choose.part_of(size))];
    }
  }
  EXPECT_EQ(outcomes[Outcome::different], 0);
  EXPECT_GT(outcomes[Outcome::equal], 300);
  EXPECT_GT(outcomes[Outcome::declined], 300);
}

}  // namespace
}  // namespace ringloader::testing
