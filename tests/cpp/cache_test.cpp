#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "cache/image_cache.h"
#include "cache/shared_map.h"
#include "pipeline/read_ahead.h"

namespace ringloader {
namespace {

bool put(SharedMap& map, const std::string& key, const std::string& value) {
  return map.put(key, value.size(),
                 [&](std::byte* out) { std::memcpy(out, value.data(), value.size()); });
}

std::string get(const SharedMap& map, const std::string& key) {
  const auto value = map.find(key);
  return value.empty() ? ""
                       : std::string(reinterpret_cast<const char*>(value.data()), value.size());
}

TEST(SharedMap, GivesTheLatestValueAndKeepsTheEarlierWhereItWas) {
  SharedMap map(4096, 1);
  map.add_to_budget(4096);
  ASSERT_TRUE(put(map, "a", "first") && put(map, "ab", "other"));
  const std::byte* first = map.find("a").data();
  ASSERT_TRUE(put(map, "a", "second"));
  EXPECT_EQ(get(map, "a"), "second");
  EXPECT_EQ(get(map, "ab"), "other");
  EXPECT_EQ(get(map, "b"), "");
  EXPECT_EQ(std::memcmp(first, "first", 5), 0);
}

TEST(SharedMap, ThreadsFillItToItsCapacityAndLoseNothing) {
  SharedMap map(200'000, 16);
  map.add_to_budget(200'000);
  const auto key = [](int thread, int i) { return std::to_string(4 * i + thread); };
  std::array<int, 4> counts{};
  {
    std::vector<std::jthread> threads;
    threads.reserve(counts.size());
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        int& count = counts[thread];
        while (put(map, key(thread, count), "of " + key(thread, count))) ++count;
      });
    }
  }
  EXPECT_LE(map.used(), 200'000);
  EXPECT_GT(map.used(), 199'000);
  for (int thread = 0; thread < 4; ++thread) {
    for (int i = 0; i < counts[thread]; ++i) {
      ASSERT_EQ(get(map, key(thread, i)), "of " + key(thread, i));
    }
    EXPECT_EQ(get(map, key(thread, counts[thread])), "");
  }
}

TEST(SharedMap, IsSharedWithAChildWhoseDeathInMidWriteShowsNothing) {
  SharedMap map(4096, 4);
  map.add_to_budget(4096);
  const pid_t child = fork();
  if (child == 0) {
    SharedMap same(dup(map.descriptor()));
    put(same, "whole", "yes");
    same.put("half", 8, [](std::byte*) { _exit(0); });
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_EQ(get(map, "whole"), "yes");
  EXPECT_TRUE(map.find("half").empty());
  EXPECT_TRUE(put(map, "half", "now"));
}

TEST(ReadAhead, ComesOnWhenReadsWaitAndGoesOffWhenTheyStop) {
  ReadAhead ahead(2);
  for (int read = 0; read < 1000; ++read) {
    ahead.note_read(read % 20 == 0, 100'000);
    ASSERT_FALSE(ahead.is_on());
  }
  EXPECT_EQ(ahead.files(), 0);
  for (int read = 0; read < 3; ++read) ahead.note_read(true, 100'000);
  EXPECT_GE(ahead.files(), ahead.readers());
  ahead.note_read(true, 64 << 20);
  EXPECT_LE(ahead.files(), 2);
  for (int read = 0; read < 128; ++read) ahead.note_read(false, 100'000);
  EXPECT_FALSE(ahead.is_on());
}

TEST(ImageCache, OnlyQuickIndexesAreMadeWhileTheAllowanceIsSpent) {
  const auto memory = std::make_shared<CacheMemory>(std::size_t{64} << 20);
  memory->add_to_budget(64 << 20);
  ImageCache cache(memory, {CacheMode::automatic, 1, memory->open_account()});
  const auto wants_index = [&](std::size_t bytes, bool is_progressive) {
    return cache.wants_index({{}, bytes, {Format::jpeg, {9, 9}, 3, is_progressive}, {}, {}});
  };
  EXPECT_TRUE(wants_index(1 << 20, false) && wants_index(1000, true));
  cache.count_sample(false, {.actual = 1'000'000'000, .without_cache = 1});
  EXPECT_FALSE(wants_index(1 << 20, false) || wants_index(1000, true));
  EXPECT_TRUE(wants_index(1000, false));
}

}  // namespace
}  // namespace ringloader
