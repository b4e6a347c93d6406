#pragma once

#include <cstddef>
#include <span>

namespace ringloader {

/// Writes around the CPU's caches, which saves reading the lines that it overwrites. It is faster
/// than memcpy for some KiB that are part of a result which those caches could not hold anyway.
/// `next` is where as many bytes lie that will be copied next.
void copy_streaming(std::span<const std::byte> in, std::byte* out, const std::byte* next);

}  // namespace ringloader
