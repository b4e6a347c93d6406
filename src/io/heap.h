// How much freed memory `malloc` keeps. Both functions act on the whole process.
#pragma once

#include <malloc.h>

namespace ringloader {

/// Set by `keep_freed_memory`.
inline bool keeps_freed_memory = false;

/// By default `malloc` gives a sample's large arrays back to the system, and to fill new pages for
/// the next sample can cost more than all the arithmetic. No other thread may be running.
inline void keep_freed_memory() {
  keeps_freed_memory = true;
  mallopt(M_MMAP_THRESHOLD, 32 << 20);   // NOLINT(concurrency-mt-unsafe)
  mallopt(M_TRIM_THRESHOLD, 256 << 20);  // NOLINT(concurrency-mt-unsafe)
}

inline void give_back_freed_memory() { malloc_trim(0); }

}  // namespace ringloader
