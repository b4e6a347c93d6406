#include "io/machine_share.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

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

/// The folders of this process's cgroups that have that controller, and of all those above them.
std::vector<fs::path> cgroups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = line.substr(first + 1, second - first - 1);
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    // A container sees its own group at the mount point, whatever the path says.
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();;
         group = group.parent_path()) {
      groups.push_back(root / "sys/fs/cgroup" / names / group);
      if (group.empty()) break;
    }
  }
  return groups;
}

/// The one that a file starts with, or that follows the word `name`.
std::optional<double> number_in(const fs::path& file, const std::string& name = {}) {
  std::ifstream text(file);
  for (std::string word; word != name && text >> word;) {
  }
  double number = 0;
  return text >> number ? std::optional(number) : std::nullopt;
}

/// The page cache counts as used, but gives way.
std::optional<double> free_memory_of(const fs::path& group) {
  const bool is_v1 = number_in(group / "memory.usage_in_bytes").has_value();
  double taken =
      number_in(group / (is_v1 ? "memory.usage_in_bytes" : "memory.current")).value_or(0);
  for (const std::string name : {"active_file", "inactive_file"}) {
    taken -= number_in(group / "memory.stat", is_v1 ? "total_" + name : name).value_or(0);
  }
  std::optional<double> free;
  for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    if (const auto limit = number_in(group / name)) {
      free = std::min(free.value_or(*limit), *limit - taken);
    }
  }
  return free;
}

/// 1 unless the variable holds a larger number.
double count_in(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return static_cast<double>(std::max(text != nullptr ? std::strtol(text, nullptr, 10) : 1, 1L));
}

std::string text_in(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? text : "";
}

std::atomic<int> noted_world_size = 1;
std::atomic<int> noted_local_size = 0;

int gpu_count(const fs::path& root) {
  std::error_code ignored;
  const auto is_gpu = [](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name.starts_with("nvidia") && name.size() > 6 &&
           name.find_first_not_of("0123456789", 6) == std::string::npos;
  };
  return static_cast<int>(
      std::ranges::count_if(fs::directory_iterator(root / "dev", ignored), is_gpu));
}

struct Ranks {
  double count = 1;
  bool may_be_bound = false;  ///< Each to cores of its own, though not to a part of the memory.
};

Ranks ranks_on_this_machine(const fs::path& root) {
  if (!text_in("LOCAL_WORLD_SIZE").empty()) return {count_in("LOCAL_WORLD_SIZE")};
  for (const char* name : {"SLURM_NTASKS_PER_NODE", "OMPI_COMM_WORLD_LOCAL_SIZE"}) {
    if (count_in(name) > 1) return {count_in(name), true};
  }
  if (noted_local_size > 0) return {static_cast<double>(noted_local_size)};
  const double all = std::max<double>(count_in("WORLD_SIZE"), noted_world_size);
  const std::string master = text_in("MASTER_ADDR");
  const bool may_be_bound = count_in("SLURM_NTASKS") > 1;
  if (all == 1 || master == "localhost" || master.starts_with("127.")) return {all, may_be_bound};
  const int gpus = gpu_count(root);
  return {std::min<double>(all, gpus > 0 ? gpus : 8), may_be_bound};
}

}  // namespace

std::optional<double> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  for (const fs::path& group : cgroups(root, "cpu")) {
    const auto quota = quota_of(group);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

std::size_t available_memory(const fs::path& root) {
  double bytes = 1024 * number_in(root / "proc/meminfo", "MemAvailable:").value_or(0);
  for (const fs::path& group : cgroups(root, "memory")) {
    bytes = std::min(bytes, free_memory_of(group).value_or(bytes));
  }
  return static_cast<std::size_t>(std::max(bytes, 0.0));
}

std::size_t memory_share(const fs::path& root) {
  return available_memory(root) / static_cast<std::size_t>(ranks_on_this_machine(root).count);
}

std::string job_name() {
  const bool is_spawned = noted_local_size > 0;
  const bool is_slurms = count_in("SLURM_NTASKS") > 1;
  if (!is_spawned && !is_slurms && ranks_on_this_machine("/").count == 1) return "";
  if (const std::string port = text_in("MASTER_PORT"); !port.empty()) {
    return "master " + text_in("MASTER_ADDR") + " " + port;
  }
  if (!is_spawned && is_slurms) {
    return "slurm " + text_in("SLURM_JOB_ID") + " " + text_in("SLURM_STEP_ID");
  }
  if (const std::string mpi = text_in("PMIX_NAMESPACE"); !is_spawned && !mpi.empty()) {
    return "mpi " + mpi;
  }
  return "parent " + std::to_string(getppid());
}

void note_ranks(int world_size, int local_size) {
  noted_world_size = world_size;
  noted_local_size = local_size;
}

int share_of_cores(double cores, int machines_cores, const fs::path& root) {
  const Ranks ranks = ranks_on_this_machine(root);
  const double share =
      ranks.may_be_bound ? std::min(cores, machines_cores / ranks.count) : cores / ranks.count;
  return std::max(static_cast<int>(share), 1);
}

int default_thread_count() {
  double cores = allowed_cores();
  if (const auto quota = cgroup_cpu_quota("/")) cores = std::min(cores, std::ceil(*quota));
  return share_of_cores(cores, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)), "/");
}

}  // namespace ringloader
