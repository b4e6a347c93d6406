#include "io/machine_share.h"

#include <gtest/gtest.h>

#include "test_images.h"

namespace ringloader::testing {
namespace {

TEST(CgroupQuota, IsTheTightestOnTheWayToTheRoot) {
  TemporaryFolder root;
  root.write("proc/self/cgroup", "0::/jobs/mine\n");
  root.write("sys/fs/cgroup/jobs/mine/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/jobs/cpu.max", "250000 100000\n");
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 2.5);
}

TEST(CgroupQuota, IsFoundInAVersionOneContainer) {
  TemporaryFolder root;
  root.write("proc/self/cgroup", "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), 3.0);
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cpu_quota(root.path()), std::nullopt);
}

TEST(CgroupQuota, IsAbsentWithoutCgroups) {
  EXPECT_EQ(cgroup_cpu_quota(TemporaryFolder().path()), std::nullopt);
}

constexpr std::array kRankCounts{"LOCAL_WORLD_SIZE", "SLURM_NTASKS_PER_NODE",
                                 "OMPI_COMM_WORLD_LOCAL_SIZE", "WORLD_SIZE"};
constexpr std::size_t kGiB = std::size_t{1} << 30;

class MemoryShare : public ::testing::Test {
 protected:
  MemoryShare() {
    root_.write("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable:   16777216 kB\n");
    for (const char* name : kRankCounts) unsetenv(name);  // NOLINT(concurrency-mt-unsafe)
  }
  void write(const std::string& name, std::size_t bytes) {
    root_.write("sys/fs/cgroup/" + name, std::to_string(bytes) + "\n");
  }
  TemporaryFolder root_;
};

TEST_F(MemoryShare, IsWhatIsAvailableDividedAmongTheLocalRanks) {
  EXPECT_EQ(memory_share(root_.path()), 16 * kGiB);
  for (const char* name : kRankCounts) {
    setenv(name, "16", 1);  // NOLINT(concurrency-mt-unsafe)
    EXPECT_EQ(memory_share(root_.path()), name == kRankCounts.back() ? 2 * kGiB : kGiB) << name;
    unsetenv(name);  // NOLINT(concurrency-mt-unsafe)
  }
  EXPECT_EQ(memory_share(TemporaryFolder().path()), 0);
}

// NOLINTBEGIN(concurrency-mt-unsafe)
TEST_F(MemoryShare, CoresAreSharedWhicheverLauncherStartsTheRanks) {
  using Variables = std::vector<std::pair<const char*, const char*>>;
  const auto threads = [&](int allowed, const Variables& variables) {
    for (const auto& [name, value] : variables) setenv(name, value, 1);
    const int count = share_of_cores(allowed, 64, root_.path());
    for (const auto& [name, value] : variables) unsetenv(name);
    return count;
  };
  EXPECT_EQ(threads(64, {}), 64);
  EXPECT_EQ(threads(64, {{"WORLD_SIZE", "32"}, {"LOCAL_WORLD_SIZE", "2"}}), 32);
  EXPECT_EQ(threads(64, {{"WORLD_SIZE", "16"}, {"MASTER_ADDR", "127.0.0.1"}}), 4);
  EXPECT_EQ(threads(64, {{"SLURM_NTASKS_PER_NODE", "8"}}), 8);
  EXPECT_EQ(threads(8, {{"SLURM_NTASKS_PER_NODE", "8"}}), 8);  // It is bound to its own already.
  for (const char* name : {"nvidia0", "nvidia1", "nvidia2", "nvidia3", "nvidiactl", "nvidia-uvm"}) {
    root_.write(std::string("dev/") + name, "");
  }
  EXPECT_EQ(threads(64, {{"WORLD_SIZE", "32"}}), 16);
  note_ranks(2, 0);
  EXPECT_EQ(threads(64, {}), 32);
  note_ranks(32, 8);
  EXPECT_EQ(threads(64, {}), 8);
  note_ranks(1, 0);
}
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(MemoryShare, IsWhatTheTightestCgroupLeavesWithItsPageCacheCountedAsFree) {
  root_.write("proc/self/cgroup", "0::/jobs/mine\n");
  root_.write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  write("jobs/memory.max", 8 * kGiB);
  write("jobs/memory.current", 7 * kGiB);
  root_.write("sys/fs/cgroup/jobs/memory.stat",
              "anon 5\nfile 9\ninactive_file 2147483648\nactive_file 1073741824\n");
  EXPECT_EQ(memory_share(root_.path()), 4 * kGiB);
  write("jobs/mine/memory.high", 3 * kGiB);
  EXPECT_EQ(memory_share(root_.path()), 3 * kGiB);
  write("jobs/mine/memory.current", 4 * kGiB);
  EXPECT_EQ(memory_share(root_.path()), 0);
}

TEST_F(MemoryShare, HeedsAVersionOneContainer) {
  root_.write("proc/self/cgroup", "9:memory:/docker/a\n");
  write("memory/memory.limit_in_bytes", 4 * kGiB);
  write("memory/memory.usage_in_bytes", 3 * kGiB);
  root_.write("sys/fs/cgroup/memory/memory.stat", "active_file 7\ntotal_active_file 1073741824\n");
  EXPECT_EQ(memory_share(root_.path()), 2 * kGiB);
}

}  // namespace
}  // namespace ringloader::testing
