// Times how long workers are idle while a download is awaited. Not thread-safe.
#pragma once

#include <vector>

#include "io/stage_times.h"

namespace ringloader {

class Starvation {
 public:
  explicit Starvation(int workers) : is_idle_(workers, true), idle_(workers) {}

  /// At each claim of a worker. Returns the nanoseconds since the last, summed over workers.
  std::int64_t note(int worker, bool is_idle, bool awaits_download) {
    const std::int64_t passed = awaits_ || awaits_download ? watch_.lap() : 0;
    const std::int64_t lost = std::exchange(awaits_, awaits_download) ? passed * idle_ : 0;
    idle_ += static_cast<int>(is_idle) - static_cast<int>(is_idle_[worker]);
    is_idle_[worker] = is_idle;
    return lost;
  }

 private:
  std::vector<bool> is_idle_;
  int idle_;
  bool awaits_ = false;
  Stopwatch watch_;
};

}  // namespace ringloader
