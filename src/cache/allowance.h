// The time that a loader may spend on filling its cache.
//
// To keep all pixels in one epoch would make that epoch three times as slow as one without a cache.
// So a loader fills it only with time that it has gained: a small part of all that passes, and what
// the cache has saved so far. It lies in shared memory, and begins as zeros. Thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>

#include "io/stage_times.h"

namespace ringloader {

class Allowance {
 public:
  /// What it took to get one sample's pixels, in nanoseconds.
  struct Cost {
    std::int64_t actual = 0;
    std::optional<std::int64_t> without_cache = {};  ///< By default, what is usual.
  };

  [[nodiscard]] bool has_time() const { return spent_.load(kRelaxed) < kMostSavedUp; }

  void count(Cost cost) {
    thread_local Stopwatch since_last_sample;
    const std::int64_t passed = std::min(since_last_sample.lap(), kLongestSample);
    std::int64_t usual = usual_.load(kRelaxed);
    if (cost.without_cache) {
      usual_.store(usual == 0 ? *cost.without_cache : usual + (*cost.without_cache - usual) / 64,
                   kRelaxed);
      usual = *cost.without_cache;
    }
    // Most samples come when there is nothing left to fill, and then write nothing here.
    const std::int64_t gained =
        std::min(passed / kFreePart + usual - cost.actual, spent_.load(kRelaxed));
    if (gained != 0) spent_.fetch_sub(gained, kRelaxed);
  }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
  static constexpr std::int64_t kFreePart = 20;
  static constexpr std::int64_t kLongestSample = 200'000'000;
  static constexpr std::int64_t kMostSavedUp = 20'000'000;

  std::atomic<std::int64_t> spent_;
  std::atomic<std::int64_t> usual_;
};

}  // namespace ringloader
