// This process's share of the machine: what its cgroups allow, divided among the
// ranks that run here. Each `root` stands for "/".
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace ringloader {

/// How many threads to use, counting the affinity too. At least 1.
int default_thread_count();

/// For ranks that the environment does not tell of. A `local_size` of 0 is unknown.
void note_ranks(int world_size, int local_size);

/// Of the `cores` that this process may use.
int share_of_cores(double cores, int machines_cores, const std::filesystem::path& root);

/// The tightest CPU quota, in cores, on this process's cgroup (v1 or v2) or on one above it.
std::optional<double> cgroup_cpu_quota(const std::filesystem::path& root);

/// The bytes that could still be taken without swapping or meeting a limit. 0 if that is unknown.
std::size_t available_memory(const std::filesystem::path& root = "/");

/// This rank's part of those.
std::size_t memory_share(const std::filesystem::path& root = "/");

/// The same for all ranks of a job on this machine, and for no other job. Empty outside a job.
std::string job_name();

}  // namespace ringloader
