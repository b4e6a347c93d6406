#include "pipeline/snapshot.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <functional>
#include <numeric>

namespace ringloader {
namespace {

class SnapshotTest : public ::testing::Test {
 protected:
  static constexpr std::int64_t kRows = 1024;
  static constexpr std::int64_t kRowBytes = 4096;

  SnapshotTest() {
    for (std::int64_t row = 0; row < kRows / 2; ++row) {  // The other half is never touched.
      std::memset(&memory_[row * kRowBytes], static_cast<int>(row), kRowBytes);
    }
  }
  ~SnapshotTest() override { munmap(memory_.data(), memory_.size()); }

  /// The first byte of each row.
  std::vector<int> gather(Snapshot& snapshot, const std::vector<std::vector<std::int64_t>>& parts) {
    std::vector<Snapshot::Wanted> wanted;
    wanted.reserve(parts.size());
    for (const auto& rows : parts) wanted.push_back({&rows_, rows});
    const Snapshot::Gathering gathering = snapshot.start(wanted);
    snapshot.wait(gathering);
    std::vector<int> firsts;
    for (std::size_t at = 0; at < gathering.bytes; at += kRowBytes) {
      firsts.push_back(static_cast<int>(gathering.slot.bytes()[at]));
    }
    return firsts;
  }

  std::span<std::byte> memory_{
      static_cast<std::byte*>(mmap(nullptr, kRows* kRowBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
      kRows* kRowBytes};
  Rows rows_{memory_.data(), std::array<Dimension, 2>{{{kRows, kRowBytes}, {kRowBytes, 1}}}, 1};
  std::shared_ptr<Ring> ring_ = std::make_shared<Ring>();
  Pool pool_{2};
};

TEST_F(SnapshotTest, KeepsWhatIsWrittenOrUnmappedLater) {
  const Snapshot::Use snapshot = Snapshot::take(ring_, 2);
  std::ranges::fill(memory_, std::byte{99});
  EXPECT_EQ(gather(*snapshot, {{3, 900}, {7}}), (std::vector{3, 0, 7}));
  mprotect(memory_.data(), memory_.size(), PROT_NONE);
  std::vector<std::int64_t> many(200);
  std::iota(many.begin(), many.end(), 0);
  EXPECT_TRUE(std::ranges::equal(gather(*snapshot, {many}), many));
  EXPECT_EQ(gather(*snapshot, std::vector(1000, std::vector<std::int64_t>{5})),
            std::vector(1000, 5));
  EXPECT_EQ(ring_->usage().leased, 0U);
}

TEST_F(SnapshotTest, ServesAgainOnlyWhileNoPageHasChanged) {
  if (!std::filesystem::exists("/proc/self/pagemap")) GTEST_SKIP() << "the kernel does not tell";
  const std::vector<std::function<void()>> changes{
      [&] { memory_[5 * kRowBytes] = std::byte{1}; }, [&] { memory_.back() = std::byte{1}; },
      [&] { madvise(memory_.data(), kRowBytes, MADV_DONTNEED); },
      [&] {  // After this fork, a page that was written would look shared again.
        if (const pid_t child = fork(); child == 0) {
          _exit(0);
        } else {
          waitpid(child, nullptr, 0);
        }
      }};
  for (const auto& change : changes) {
    const Snapshot::Use snapshot = Snapshot::take(ring_, 1);
    EXPECT_EQ(gather(*snapshot, {{9}}), std::vector{9});
    EXPECT_NE(snapshot->use_again({memory_}, pool_), nullptr);
    change();
    EXPECT_EQ(snapshot->use_again({memory_}, pool_), nullptr) << &change - changes.data();
  }
}

TEST_F(SnapshotTest, SeesADroppedPageThatAnOlderChildStillShares) {
  const Snapshot::Use older = Snapshot::take(ring_, 1);
  const Snapshot::Use snapshot = Snapshot::take(ring_, 1);
  madvise(&memory_[kRowBytes], kRowBytes, MADV_DONTNEED);
  EXPECT_EQ(snapshot->use_again({memory_}, pool_), nullptr);
}

}  // namespace
}  // namespace ringloader
