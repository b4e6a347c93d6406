#include "pipeline/memory_batch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

#include "test_images.h"

namespace ringloader::testing {
namespace {

std::vector<std::byte> noise(std::size_t bytes) {
  std::vector<std::byte> data(bytes);
  std::minstd_rand next(1);  // NOLINT(bugprone-random-generator-seed)
  std::ranges::generate(data, [&] { return static_cast<std::byte>(next() >> 8); });
  return data;
}

void walk(const std::byte* at, std::span<const Dimension> dimensions, std::size_t element_size,
          std::vector<std::byte>& out) {
  if (dimensions.empty()) {
    out.insert(out.end(), at, at + element_size);
    return;
  }
  for (std::int64_t i = 0; i < dimensions[0].length; ++i) {
    walk(at + i * dimensions[0].stride, dimensions.subspan(1), element_size, out);
  }
}

TEST(Gather, CopiesLargeBatchesOfLongRowsAtAnyAlignment) {
  const std::vector<std::byte> memory = noise(std::size_t{1} << 20);
  Ring ring;
  Pool pool(1);
  for (const std::int64_t length : {4096, 4099, 65536, 70001}) {
    const std::array dimensions{Dimension{9, length + 1}, Dimension{length, 1}};
    const Rows source(&memory[3], dimensions, 1);
    std::vector<std::int64_t> rows((3 << 20) / length);
    std::vector<std::byte> expected;
    for (std::size_t at = 0; at < rows.size(); ++at) {
      rows[at] = static_cast<std::int64_t>(at * 7 % 9);
      std::copy_n(&memory[3 + rows[at] * (length + 1)], length, std::back_inserter(expected));
    }
    MemoryBatch batch = start_gather(source, rows, false, ring, pool);
    batch.work.finish();
    EXPECT_EQ(std::memcmp(batch.field.data(), expected.data(), expected.size()), 0) << length;
  }
}

TEST(Gather, EqualsAWalkOverEachElementForAnyStrides) {
  const std::vector<std::byte> memory = noise(std::size_t{4} << 20);
  const std::byte* middle = &memory[memory.size() / 2];
  Choices choose(1);
  Ring ring;
  Pool pool(3);
  for (int round = 0; round < 500; ++round) {
    const std::int64_t element_size = 1 << choose.between(0, 4);
    std::vector<Dimension> dimensions(choose.between(1, 4));
    std::int64_t dense = element_size;
    for (std::size_t axis = dimensions.size(); axis-- > 0;) {
      const int length = choose.between(axis == 0 || round % 20 != 0 ? 1 : 0, 9);
      dimensions[axis] = {length, choose.between(0, 2) > 0 ? dense : dense * choose.between(-2, 2)};
      dense *= std::max(length, 1);
    }
    const Rows source(middle, dimensions, element_size);
    std::vector<std::int64_t> rows(choose.between(1, round % 5 == 0 ? 900 : 20));
    std::vector<std::byte> expected;
    for (std::int64_t& row : rows) {
      row = choose.between(0, static_cast<int>(source.count()) - 1);
      walk(middle + row * dimensions[0].stride, source.row_dimensions(), element_size, expected);
    }
    MemoryBatch batch = start_gather(source, rows, choose.coin(), ring, pool);
    batch.work.finish();
    ASSERT_TRUE(std::ranges::equal(std::span(batch.field.data(), expected.size()), expected))
        << round;
  }
  EXPECT_EQ(ring.usage().leased, 0);
}

TEST(Gather, RefusesRowsThatAreNotThere) {
  const std::array<Dimension, 1> dimensions{{{5, 1}}};
  const Rows source(nullptr, dimensions, 1);
  std::array<std::int64_t, 2> rows{-5, 4};
  EXPECT_THROW(source.resolve(rows, false), std::out_of_range);
  source.resolve(rows, true);
  EXPECT_EQ(rows[0], 0);
  for (const std::int64_t bad : {std::int64_t{5}, std::int64_t{-6}, INT64_MIN}) {
    rows[1] = bad;
    EXPECT_THROW(source.resolve(rows, true), std::out_of_range);
  }
}

TEST(ArrayImages, PlanesAndInterleavedPixelsGiveTheSameBatch) {
  constexpr std::int64_t kArea = std::int64_t{19} * 37;
  const std::vector<std::byte> planar = noise(3 * kArea);
  std::vector<std::byte> interleaved(planar.size());
  for (std::int64_t i = 0; i < 3 * kArea; ++i) interleaved[i] = planar[i % 3 * kArea + i / 3];
  const std::array<Rows, 2> sources{
      Rows(planar.data(), std::vector<Dimension>{{1, 0}, {19, 37}, {37, 1}, {3, kArea}}, 1),
      Rows(interleaved.data(), std::vector<Dimension>{{1, 0}, {19, 111}, {37, 3}, {3, 1}}, 1)};
  const Chain chain{{{random_crop({.size = {9, 21}, .pad = {.padding = {3, 3, 3, 3}}})}},
                    {{3, 1, noise(768)}}};
  Ring ring;
  Pool pool(2);
  std::vector<std::vector<std::byte>> results;
  for (const Rows& source : sources) {
    Stream stream(1);
    ImageBatch batch =
        start_images(std::vector<ArrayImage>(200, {&source, 0, &chain}), stream, {}, ring, pool);
    batch.work.finish();
    EXPECT_EQ(stream.position().torch, 400);
    results.emplace_back(batch.views[0].data(),
                         batch.views[0].data() + 200 * chain.tables[0].bytes_for({9, 21}));
  }
  EXPECT_TRUE(results[0] == results[1]);
}

TEST(Pool, NoChunkRunsAfterItsHandleIsGone) {
  Pool pool(3);
  for (int round = 0; round < 300; ++round) {
    auto counts = std::make_unique<std::array<int, 64>>();
    RunningLoop work =
        pool.start({64, Pool::kWorthAThread, [&](std::size_t begin, std::size_t end, Scratch&) {
                      for (std::size_t i = begin; i < end; ++i) ++counts->at(i);
                    }});
    if (round % 2 == 0) continue;  // Under ASan, a late chunk would write to freed memory.
    work.finish();
    EXPECT_EQ(std::ranges::count(*counts, 1), 64);
  }
}

TEST(Pool, CarriesAnErrorToTheConsumer) {
  Pool pool(2);
  RunningLoop work =
      pool.start({64, Pool::kWorthAThread, [](std::size_t begin, std::size_t end, Scratch&) {
                    if (begin <= 7 && 7 < end) throw std::bad_alloc();
                  }});
  EXPECT_THROW(work.finish(), std::bad_alloc);
}

}  // namespace
}  // namespace ringloader::testing
