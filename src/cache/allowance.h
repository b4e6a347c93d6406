// The time that a loader may spend on filling its cache.
//
// To keep all pixels in one epoch would make that epoch twice as slow as one without a cache. So a
// loader fills it only with time that it has gained: a small part of all that passes, and most of
// what the cache has saved so far. It lies in shared memory, and begins as zeros. Thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

namespace ringloader {

class Allowance {
 public:
  using Seconds = std::chrono::duration<double>;

  [[nodiscard]] bool has_time() const { return spent_.load(std::memory_order_relaxed) < kMost; }

  /// Once for each sample. What the sample has cost beyond the usual is a negative gain.
  void gain(Seconds saved) {
    thread_local Clock::time_point last = Clock::now();
    const Clock::time_point now = Clock::now();
    const Seconds passed = std::min<Seconds>(now - std::exchange(last, now), kLongestSample);
    const auto gained = std::chrono::duration_cast<Ticks>(saved + kFreeShare * passed).count();
    // Most samples come when there is nothing left to fill, and then write nothing here.
    const Ticks::rep change = std::min(gained, spent_.load(std::memory_order_relaxed));
    if (change != 0) spent_.fetch_sub(change, std::memory_order_relaxed);
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Ticks = std::chrono::nanoseconds;
  static constexpr double kFreeShare = 0.09;
  static constexpr Seconds kLongestSample{0.2};
  static constexpr Ticks::rep kMost = 20'000'000;  ///< So much can be saved up.

  std::atomic<Ticks::rep> spent_;
};

}  // namespace ringloader
