// The cost of each step of one typical sample: a 300 x 280 crop of a 375 x 500 JPEG, made 224 x
// 224.
#include <benchmark/benchmark.h>

#include "augment/transforms.h"
#include "image/jpeg/decoder.h"
#include "image/targets.h"
#include "test_images.h"

namespace ringloader {
namespace {

constexpr Size kSource{375, 500};
constexpr Size kOutput{224, 224};
constexpr Rect kCrop{{40, 340}, {100, 380}};

void jpeg_decode(benchmark::State& state, Rect region, testing::Sampling sampling) {
  const auto file = testing::encode_jpeg(testing::Picture(kSource, 1), {.sampling = sampling});
  Buffer storage;
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(decode(file, {Format::jpeg, kSource}, region, storage));
  }
}
BENCHMARK_CAPTURE(jpeg_decode, whole_444, Rect::whole(kSource), {1, 1});
BENCHMARK_CAPTURE(jpeg_decode, crop_444, kCrop, {1, 1});
BENCHMARK_CAPTURE(jpeg_decode, whole_420, Rect::whole(kSource), {2, 2});
BENCHMARK_CAPTURE(jpeg_decode, crop_420, kCrop, {2, 2});

void own_decode(benchmark::State& state, testing::Sampling sampling) {
  const auto file = testing::encode_jpeg(testing::Picture(kSource, 1), {.sampling = sampling});
  JpegDecoder decoder;
  Buffer storage;
  decoder.decode(file, kCrop, {.makes_index = state.range(0) != 0}, storage);
  const std::vector index(decoder.new_index().begin(), decoder.new_index().end());
  for ([[maybe_unused]] auto _ : state) {
    if (!decoder.decode(file, kCrop, {index}, storage)) state.SkipWithError("it was declined");
  }
}
BENCHMARK_CAPTURE(own_decode, crop_444, {1, 1})->ArgName("indexed")->DenseRange(0, 1);
BENCHMARK_CAPTURE(own_decode, crop_420, {2, 2})->ArgName("indexed")->DenseRange(0, 1);

/// Runs once for each vector target that this CPU has.
void step(benchmark::State& state, const Step& what) {
  const std::string target = vector_targets().at(state.range(0));
  state.SetLabel(target);
  force_vector_target(target);
  const testing::Picture picture(kCrop.size(), 1);
  Recipe recipe(kCrop.size());
  recipe.add(what);
  const View source = picture.view.part(recipe.trace());
  Scratch scratch;
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(recipe.render(source, scratch));
  force_vector_target("");
}
int last_target() { return static_cast<int>(vector_targets().size()) - 1; }
BENCHMARK_CAPTURE(step, bilinear, ResizeStep{kOutput, {Filter::bilinear}})
    ->DenseRange(0, last_target());
BENCHMARK_CAPTURE(step, bicubic, ResizeStep{kOutput, {Filter::bicubic}})
    ->DenseRange(0, last_target());
BENCHMARK_CAPTURE(step, nearest, ResizeStep{kOutput, {Filter::nearest}})->Arg(0);
BENCHMARK_CAPTURE(step, mirror, FlipStep{Axis::horizontal})->Arg(0);

void write_floats(benchmark::State& state) {
  const testing::Picture picture(kOutput, 1);
  ValueTable table{3, sizeof(float), std::vector<std::byte>(sizeof(float) * 3 * 256)};
  table.formulas.resize(state.range(0) == 0 ? 0 : 3);
  std::vector<std::byte> out(table.bytes_for(kOutput));
  for ([[maybe_unused]] auto _ : state) {
    write_tensor(picture.view, table, out.data());
    benchmark::ClobberMemory();
  }
}
BENCHMARK(write_floats)->ArgName("computed")->DenseRange(0, 1);

void draw_crop(benchmark::State& state) {
  const Transform crop =
      random_resized_crop({kOutput, {{0.08F, 1.0F}, {-0.2877F, 0.2877F}, {}}, {0.75, 4.0 / 3}, {}});
  Stream stream;
  const Answers none;
  for ([[maybe_unused]] auto _ : state) {
    Recipe recipe(kSource);
    try {
      crop({stream, none}, recipe);
    } catch (const NeedsAnswer&) {
      state.counters["asked_torch"] += 1;
    }
    benchmark::DoNotOptimize(recipe);
  }
}
BENCHMARK(draw_crop);

}  // namespace
}  // namespace ringloader
