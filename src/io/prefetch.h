#pragma once

#include <string>
#include <vector>

namespace ringloader {

/// Has threads read the files, so that the system keeps them for the real reader. It returns at
/// once. It starts no more threads while many still wait, and ignores all errors.
void prefetch_files(std::vector<std::string> paths);

}  // namespace ringloader
