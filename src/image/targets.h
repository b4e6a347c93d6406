// The instruction sets that the kernels can run on. The best one is chosen at run time.
#pragma once

#include <atomic>
#include <map>
#include <string>
#include <vector>

namespace ringloader {

/// Those that were compiled in and that this CPU has, best first.
std::vector<std::string> vector_targets();

/// By format.
std::map<std::string, std::string> decoder_versions();

/// For tests and benchmarks: runs all kernels on one target, or on the best if `name` is empty.
/// No kernel may be running meanwhile.
void force_vector_target(const std::string& name);

/// For tests: leaves all JPEGs to libjpeg-turbo, as on a CPU that our decoder has no kernels for.
inline std::atomic<bool> without_own_decoder = false;

}  // namespace ringloader
