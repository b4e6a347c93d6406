#pragma once

#include <filesystem>
#include <optional>

namespace ringloader {

/// How many threads this process should use: the cores that its affinity and its cgroup's quota
/// allow, divided among the LOCAL_WORLD_SIZE ranks of this machine. At least 1.
int default_thread_count();

/// The tightest CPU quota, in cores, on this process's cgroup (v1 or v2) or on one above it.
/// `root` stands for "/".
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root);

}  // namespace ringloader
