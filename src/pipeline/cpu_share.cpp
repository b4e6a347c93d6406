#include "pipeline/cpu_share.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace ringloader {
namespace {

namespace fs = std::filesystem;

int allowed_cores() {
  std::array<cpu_set_t, 8> mask{};  // One cpu_set_t ends at 1,024 cores.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  return CPU_COUNT_S(sizeof mask, mask.data());
}

/// No limit is written as "max" in v2 and as -1 in v1.
std::optional<double> quota_of(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (std::ifstream both(group / "cpu.max"); both) {
    both >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    // A container sees its own group at the mount point, whatever the path says.
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();;
         group = group.parent_path()) {
      const auto quota = quota_of(root / "sys/fs/cgroup" / controllers / group);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (group.empty()) break;
    }
  }
  return tightest;
}

int default_thread_count() {
  double cores = allowed_cores();
  if (const auto quota = cgroup_cpu_quota("/")) cores = std::min(cores, std::ceil(*quota));
  const char* ranks = std::getenv("LOCAL_WORLD_SIZE");  // NOLINT(concurrency-mt-unsafe)
  const long local_ranks = ranks != nullptr ? std::strtol(ranks, nullptr, 10) : 1;
  return std::max(static_cast<int>(cores / static_cast<double>(std::max(local_ranks, 1L))), 1);
}

}  // namespace ringloader
