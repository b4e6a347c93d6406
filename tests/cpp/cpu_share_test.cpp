#include "pipeline/cpu_share.h"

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

}  // namespace
}  // namespace ringloader::testing
