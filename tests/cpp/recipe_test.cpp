// The kernels against plain loops. The Python tests compare them with Pillow itself.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "augment/transforms.h"
#include "image/resample.h"
#include "image/targets.h"
#include "test_images.h"

namespace ringloader::testing {
namespace {

std::vector<float> even_weights(int radius) {
  return std::vector(2 * radius + 1, 1.0F / static_cast<float>(2 * radius + 1));
}

class OnEachTarget : public ::testing::TestWithParam<std::string> {
  void SetUp() override { force_vector_target(GetParam()); }
  void TearDown() override { force_vector_target(""); }
};

INSTANTIATE_TEST_SUITE_P(Kernels, OnEachTarget, ::testing::ValuesIn(vector_targets()),
                         [](const auto& about) { return about.param; });

template <typename PixelAt>
Pixel weighted_sum(Range taps, const std::int32_t* weights, PixelAt pixel_at) {
  Pixel result = 0;
  for (const int shift : {0, 8, 16}) {
    std::int64_t sum = 1 << (kWeightBits - 1);
    for (int at = taps.begin; at < taps.end; ++at) {
      sum += std::int64_t{weights[at - taps.begin]} * (pixel_at(at) >> shift & 0xFF);
    }
    result |= static_cast<Pixel>(std::clamp<std::int64_t>(sum >> kWeightBits, 0, 255)) << shift;
  }
  return result;
}

TEST_P(OnEachTarget, BothPassesEqualPlainSums) {
  Choices choose(1);
  for (unsigned round = 0; round < 60; ++round) {
    const int side = choose.between(1, 70);
    const int length = choose.between(1, 70);
    const Picture picture({side, side}, round);
    const View in = picture.view;
    Weights weights;
    weights.compute({side, length, choose.coin() ? Filter::bilinear : Filter::bicubic},
                    {0, length});
    Scratch scratch;
    const View rows = scratch.next_image({length, side});
    const View columns = scratch.next_image({side, length});
    resample_rows(in, weights, rows);
    resample_columns(in, weights, columns, scratch.strips);

    const std::int32_t* values = weights.values.data();
    for (int i = 0; i < length; values += weights.taps[i++].length()) {
      for (int j = 0; j < side; ++j) {
        const Range taps = weights.taps[i];
        ASSERT_EQ(rows.row(i)[j], weighted_sum(taps, values, [&](int y) { return in.row(y)[j]; }));
        ASSERT_EQ(columns.row(j)[i],
                  weighted_sum(taps, values, [&](int x) { return in.row(j)[x]; }));
      }
    }
  }
}

/// Its divisor may be zero, and its places far outside.
WarpStep any_warp(Choices& choose, Library library, Size input) {
  Warp warp{
      {}, choose.coin(), library, {static_cast<Filter>(choose.between(0, 1)), make_pixel(4, 5, 6)}};
  if (library == Library::pillow && choose.coin()) warp.brush.filter = Filter::bicubic;
  for (double& entry : warp.map) entry = choose.between(-8, 8) / 4.0;
  return {warp, library == Library::pillow ? choose.size(50) : input};
}

Step any_step(Choices& choose, Size input) {
  const Library library = choose.coin() ? Library::pillow : Library::torch;
  switch (choose.between(0, 7)) {
    case 0:
      return CropStep{choose.part_of(input)};
    case 1:
      return FlipStep{choose.coin() ? Axis::horizontal : Axis::vertical};
    case 2:
      return ResizeStep{choose.size(50),
                        {static_cast<Filter>(choose.between(0, 5)),
                         static_cast<PassOrder>(choose.between(0, 2)), library}};
    case 3:
      return ToneStep{
          static_cast<Tone>(choose.between(0, 9)), choose.between(0, 10) / 20.0, {library}};
    case 4:
      return BlurStep{even_weights(choose.between(0, input.height - 1)),
                      even_weights(choose.between(0, input.width - 1))};
    case 5:
      return FillStep{choose.part_of(input), make_pixel(7, 8, 9)};
    case 6:
      return any_warp(choose, library, input);
    default:
      return PadStep{{choose.between(0, 20), choose.between(0, 20), choose.between(0, 20),
                      choose.between(0, 20)},
                     static_cast<PadMode>(choose.between(0, 3)),
                     make_pixel(1, 2, 3)};
  }
}

TEST_P(OnEachTarget, ARecipeEqualsItsStepsDoneInFullOneByOne) {
  Choices choose(2);
  for (unsigned round = 0; round < 1000; ++round) {
    const Picture picture(choose.size(50), round);
    Recipe fused(picture.view.size);
    View expected = picture.view;
    std::array<Scratch, 5> scratches;
    for (int i = choose.between(1, 4); i > 0; --i) {
      const Step step = any_step(choose, fused.size());
      fused.add(step);
      Recipe single(expected.size);
      single.add(step);
      expected = single.render(expected.part(single.trace()), scratches.at(i));
    }
    // In a buffer of its own, so that a read outside the traced part finds no right answer.
    const View needed = picture.view.part(fused.trace());
    const View source = make_image(scratches[0].source, needed.size);
    for (int y = 0; y < needed.size.height; ++y) {
      std::copy_n(needed.row(y), needed.size.width, source.row(y));
    }
    ASSERT_EQ(pixels_of(fused.render(source, scratches[0])), pixels_of(expected)) << round;
  }
}

TEST_P(OnEachTarget, UnpackingMirroringAndWritingKeepEveryValue) {
  Choices choose(3);
  for (int width = 1; width < 40; ++width) {
    const int channels = width % 2 == 0 ? 1 : 3;
    std::vector<std::uint8_t> row(static_cast<std::size_t>(width) * channels);
    for (auto& value : row) value = choose.between(0, 255);
    Scratch scratch;
    const View image = scratch.next_image({1, width});
    const View mirrored = scratch.next_image({1, width});
    unpack({row.data(), 0, channels, channels / 3}, image);
    mirror(image, mirrored);

    std::vector<std::uint16_t> entries(static_cast<std::size_t>(256) * channels);
    std::ranges::generate(entries, [next = 0]() mutable { return next++; });
    const auto bytes = std::as_bytes(std::span(entries));
    std::vector<std::uint16_t> tensor(row.size());
    write_tensor(mirrored, {channels, 2, {bytes.begin(), bytes.end()}},
                 reinterpret_cast<std::byte*>(tensor.data()));
    for (int i = 0; i < width * channels; ++i) {
      ASSERT_EQ(tensor[i / width * width + width - 1 - i % width],
                256 * (i / width) + row[i % width * channels + i / width]);
    }
  }
}

TEST(Stream, IsAMersenneTwisterSeededWithTheLowBits) {
  Stream stream((std::uint64_t{5} << 32) + 42);
  std::mt19937 reference(42);  // NOLINT(bugprone-random-generator-seed)
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(stream.next(), reference());
}

TEST(Stream, RefusesWhatIsNoTorchState) {
  EXPECT_THROW(Stream::from_torch_state(std::vector<std::uint8_t>(16)), std::invalid_argument);
  EXPECT_THROW(Stream::from_torch_state(std::vector<std::uint8_t>(Stream::kTorchStateBytes)),
               std::invalid_argument);
}

}  // namespace
}  // namespace ringloader::testing
