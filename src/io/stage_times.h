#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

namespace ringloader {

/// Nanoseconds, summed over threads.
struct StageTimes {
  std::atomic<std::int64_t> read = 0;
  std::atomic<std::int64_t> decode = 0;
  std::atomic<std::int64_t> augment = 0;
  std::atomic<std::int64_t> locked = 0;  ///< While a schedule was locked, if `times_locks`.

  /// For benchmarks. Reading the clock adds to the very time that is measured.
  static inline std::atomic<bool> times_locks = false;
};

class Stopwatch {
 public:
  /// Nanoseconds since it was made, or since the last lap.
  std::int64_t lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::nanoseconds(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace ringloader
