// Our JPEG decoder against libjpeg-turbo.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "image/jpeg/samples.h"
#include "image/jpeg_markers.h"
#include "image/targets.h"
#include "jpeg_check.h"

namespace ringloader::testing {
namespace {

class OwnJpeg : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!jpeg::has_kernels()) GTEST_SKIP() << "libjpeg-turbo decodes everything on this CPU";
  }
  void TearDown() override { force_vector_target(""); }

  Outcome whole(const File& file) {
    return check_.compare(file, Rect::whole(probe(file).value_or(ImageInfo{}).size));
  }

  JpegCheck check_;
};

constexpr std::array<Sampling, 3> kSamplings{{{1, 1}, {2, 1}, {2, 2}}};

std::size_t find_marker(const File& file, Marker marker) {
  const std::array<std::uint8_t, 2> wanted{0xFF, marker};
  return std::ranges::search(file, wanted).begin() - file.begin();
}

TEST_F(OwnJpeg, EqualsLibjpegAtEverySamplingAndQuality) {
  Choices choose(1);
  for (int quality = 1; quality <= 100; ++quality) {
    for (unsigned form = 0; form < 12; ++form) {
      const Size size{choose.between(1, 70), choose.between(9, 70)};
      JpegOptions options = usual_jpeg(12 * quality + form, choose);
      options.quality = quality;
      const File file = encode_jpeg(textured(size, choose), options);
      ASSERT_EQ(whole(file), Outcome::equal) << "quality " << quality << ", form " << form;
      ASSERT_EQ(check_.compare(file, choose.part_of(size)), Outcome::equal)
          << "quality " << quality << ", form " << form;
    }
  }
}

TEST_F(OwnJpeg, EqualsLibjpegOnLargerFilesOnEveryTarget) {
  Choices choose(2);
  for (const std::string& target : vector_targets()) {
    force_vector_target(target);
    for (unsigned round = 0; round < 24 && jpeg::has_kernels(); ++round) {
      const Size size{choose.between(100, 400), choose.between(100, 400)};
      const File file = encode_jpeg(textured(size, choose), usual_jpeg(round, choose));
      for (int crop = 0; crop < 4; ++crop) {
        ASSERT_EQ(check_.compare(file, choose.part_of(size)), Outcome::equal)
            << target << ", round " << round;
      }
    }
  }
}

TEST_F(OwnJpeg, EqualsLibjpegOnAScanOfSeveralRounds) {
  const File file = encode_jpeg(Picture({700, 900}, 1), {.quality = 100});
  ASSERT_GT(file.size(), 1'000'000);
  EXPECT_EQ(whole(file), Outcome::equal);
  EXPECT_EQ(check_.compare(file, {{400, 410}, {3, 899}}), Outcome::equal);
}

TEST_F(OwnJpeg, EqualsLibjpegWhereLanesNeverFallIntoStep) {
  Picture flat({1600, 1600}, 1);
  for (int y = 0; y < 1600; ++y) std::fill_n(flat.view.row(y), 1600, make_pixel(9, 200, 70));
  for (const Sampling sampling : kSamplings) {
    EXPECT_EQ(whole(encode_jpeg(flat, {.sampling = sampling, .has_own_codes = true})),
              Outcome::equal);
  }
}

TEST_F(OwnJpeg, AnIndexIsUnderFourPercentOfItsFileAndIsReallyUsed) {
  for (const JpegOptions& options :
       {JpegOptions{}, {.progressive = true}, {.restart_interval = 1000}}) {
    File file = encode_jpeg(Picture({300, 800}, 1), options);
    JpegDecoder decoder;
    Buffer storage;
    const Rect part{{144, 152}, {100, 200}};
    const auto decode = [&](JpegDecoder::Seeking seeking) {
      return pixels_of(decoder.decode(file, part, seeking, storage).value_or(View{}));
    };
    const auto expected = decode({.makes_index = true});
    const std::vector index(decoder.new_index().begin(), decoder.new_index().end());
    EXPECT_GT(index.size(), 10);
    EXPECT_LT(index.size() * sizeof(index[0]), file.size() / 25);

    // Only a decoder that skips what lies above can miss that it is gone.
    const std::array<std::uint8_t, 2> marker{
        0xFF, options.restart_interval > 0 ? kFirstRestart : kStartOfScan};
    const auto above = std::span(std::ranges::search(file, marker).end() + 20, 100);
    std::ranges::replace_if(above, [](int byte) { return byte != 0xFF && byte != 0; }, 0x55);
    ASSERT_FALSE(expected.empty());
    EXPECT_EQ(decode({index}), expected);
    EXPECT_NE(decode({}), expected);
  }
}

TEST_F(OwnJpeg, LeavesAllThatIsNotPlainToLibjpeg) {
  const Picture picture({40, 40}, 1);
  for (const JpegOptions& options : {JpegOptions{.progressive = true, .restart_interval = 2},
                                     {.chroma_sampling = {2, 1}},
                                     {.sampling = {3, 1}}}) {
    EXPECT_EQ(whole(encode_jpeg(picture, options)), Outcome::declined);
  }
  File unfinished = encode_jpeg(picture, {.progressive = true});
  const std::array<std::uint8_t, 2> scan{0xFF, kStartOfScan};
  *(std::ranges::find_end(unfinished, scan).begin() + 1) = kEndOfImage;
  EXPECT_EQ(whole(unfinished), Outcome::declined);
  EXPECT_EQ(whole(encode_jpeg(Picture({40, 4}, 1), {.sampling = {2, 2}})), Outcome::declined);

  File rgb = encode_jpeg(picture, {});
  rgb.erase(rgb.begin() + 2, rgb.begin() + 20);  // Without JFIF's segment, Adobe's decides.
  ASSERT_EQ(whole(rgb), Outcome::equal);
  rgb.insert(rgb.begin() + 2,
             {0xFF, kApp14, 0, 14, 'A', 'd', 'o', 'b', 'e', 0, 100, 0, 0, 0, 0, 0});
  EXPECT_EQ(whole(rgb), Outcome::declined);
}

TEST_F(OwnJpeg, DeclinesAScanThatEndsEarly) {
  const File file = encode_jpeg(Picture({24, 24}, 1), {});
  for (std::size_t end = find_marker(file, kStartOfScan) + 14; end < file.size() - 3; ++end) {
    File cut(file.begin(), file.begin() + static_cast<std::ptrdiff_t>(end));
    cut.insert(cut.end(), {0xFF, kEndOfImage});
    ASSERT_EQ(whole(cut), Outcome::declined) << end;
  }
}

TEST_F(OwnJpeg, DeclinesRestartMarkersThatAreMissingOrOutOfOrder) {
  const File file = encode_jpeg(Picture({40, 40}, 1), {.restart_interval = 3});
  const auto marker = static_cast<std::ptrdiff_t>(find_marker(file, kLastRestart));
  File renumbered = file;
  --renumbered[marker + 1];
  File missing = file;
  missing.erase(missing.begin() + marker, missing.begin() + marker + 2);
  File padded = file;
  padded.insert(padded.begin() + marker, {1, 2, 3});
  EXPECT_EQ(whole(renumbered), Outcome::declined);
  EXPECT_EQ(whole(missing), Outcome::declined);
  EXPECT_EQ(whole(padded), Outcome::equal);
}

TEST_F(OwnJpeg, DeclinesValuesAtWhichBuildsOfLibjpegDiffer) {
  File file = encode_jpeg(Picture({24, 24}, 1), {.quality = 100});
  std::fill_n(&file[find_marker(file, kQuantTables) + 5], 64, 40);
  EXPECT_EQ(whole(file), Outcome::declined);
}

TEST_F(OwnJpeg, ADamagedFileIsDeclinedOrGivesLibjpegsPixels) {
  Choices choose(3);
  std::map<Outcome, int> outcomes;
  for (unsigned round = 0; round < 48; ++round) {
    const Size size{choose.between(20, 130), choose.between(20, 130)};
    const File original = encode_jpeg(textured(size, choose), usual_jpeg(round, choose));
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
