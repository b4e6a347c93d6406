#pragma once

#include <cstddef>
#include <string>

#include "io/buffer.h"

namespace ringloader {

/// Reads a whole file into `contents`. False if it is missing, unreadable, not a regular file,
/// longer than `limit` or shrinks meanwhile. Never waits for a pipe's writer.
bool read_file(const std::string& path, std::size_t limit, Buffer& contents);

}  // namespace ringloader
