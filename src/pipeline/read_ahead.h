// Decides whether files are read by threads of their own, and how many may be open then.
//
// A read from the page cache is work for a core, and the thread that goes on to decode does it
// best. A read from a cold disk or over a network is a wait, and many should overlap. Not
// thread-safe.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <ctime>

namespace ringloader {

class ReadAhead {
 public:
  explicit ReadAhead(int threads) : readers_(std::clamp(8 * threads, 32, 512)) {}

  [[nodiscard]] int readers() const { return readers_; }
  [[nodiscard]] bool is_on() const { return is_on_; }

  /// How many files may be open beyond those that keep the cores busy.
  [[nodiscard]] std::size_t files() const {
    const auto readers = static_cast<std::size_t>(readers_);
    return is_on_ ? std::min(2 * readers, readers * kBytesPerReader / (file_bytes_ + 1)) : 0;
  }

  /// It comes on when over a ninth of the reads wait, so one that was preempted is not enough.
  void note_read(bool has_waited, std::size_t bytes) {
    score_ = std::clamp(score_ + (has_waited ? 8 : -1), 0, 128);
    is_on_ = score_ >= 20 || (is_on_ && score_ > 0);
    file_bytes_ = std::max(bytes, file_bytes_ - file_bytes_ / 16);
  }

 private:
  static constexpr std::size_t kBytesPerReader = std::size_t{4} << 20;
  int readers_;
  int score_ = 0;
  bool is_on_ = false;
  std::size_t file_bytes_ = 0;  ///< The size of the larger recent files.
};

/// Tells whether this thread has been off its core since it was made.
class WaitWatch {
 public:
  [[nodiscard]] bool has_waited() const {
    constexpr std::chrono::microseconds kLeast{60};
    const auto passed = std::chrono::steady_clock::now() - start_;
    return passed > kLeast && passed - (worked() - worked_) > kLeast;
  }

 private:
  static std::chrono::nanoseconds worked() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  }

  std::chrono::nanoseconds worked_ = worked();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ringloader
