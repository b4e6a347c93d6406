// Tells whether memory has been written since a fork, without reading it.
#pragma once

#include <sys/types.h>

#include <span>
#include <vector>

#include "pipeline/pool.h"

namespace ringloader {

using Ranges = std::vector<std::span<const std::byte>>;

/// Whether `child` and this process still have the same pages in these ranges of private memory. A
/// write gives the writer a page of its own, which the kernel shows. So no later fork may have
/// happened, as that would share the page again. False wherever it cannot be told. The ranges have
/// to be readable.
bool shares_pages_with(pid_t child, const Ranges& ranges, Pool& pool);

}  // namespace ringloader
