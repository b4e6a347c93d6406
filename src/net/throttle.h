// Tunes how many requests are in flight. Not thread-safe.
//
// It decides once a round, which is as many responses as the limit. The limit doubles while it
// keeps the consumer waiting. It halves when the server asks for fewer requests, and sinks when
// responses slow down, as more of them would then only queue.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>

namespace ringloader::net {

class Throttle {
 public:
  /// `first` is 0 if nothing is known.
  Throttle(std::size_t first, std::size_t most)
      : most_(std::max(most, kFewest)), limit_(std::min(first > 0 ? first : kFirst, most_)) {}

  [[nodiscard]] std::size_t limit() const { return limit_; }

  void note_limit_reached() { round_.was_reached = true; }
  void note_starving() { round_.has_starved = true; }

  /// `seconds` is 0 for a response that says nothing of the network's speed.
  void note_response(double seconds, bool was_throttled) {
    round_.seconds += seconds;
    round_.timed += seconds > 0 ? 1 : 0;
    round_.throttled += was_throttled ? 1 : 0;
    if (++round_.responses >= limit_) end_round();
  }

 private:
  static constexpr std::size_t kFirst = 32;
  static constexpr std::size_t kFewest = 2;

  void end_round() {
    const double latency = round_.timed > 0 ? round_.seconds / round_.timed : 0;
    // The best fades, so that one lucky round does not count for ever.
    if (latency > 0) best_latency_ = std::min(latency, best_latency_ * 1.02);
    if (round_.throttled > std::max<std::size_t>(round_.responses / 5, 1) ||
        round_.throttled == round_.responses) {
      limit_ = std::max(limit_ / 2, kFewest);
    } else if (latency > 3 * best_latency_ && limit_ > kFirst) {
      limit_ -= limit_ / 8;
    } else if (round_.was_reached && round_.has_starved && has_begun_) {
      limit_ = std::min(2 * limit_, most_);
    }
    has_begun_ = true;  // Any consumer waits for the first round.
    round_ = {};
  }

  struct Round {
    std::size_t responses = 0;
    std::size_t throttled = 0;
    int timed = 0;
    double seconds = 0;
    bool was_reached = false;
    bool has_starved = false;
  };

  std::size_t most_;
  std::size_t limit_;
  Round round_;
  double best_latency_ = std::numeric_limits<double>::infinity();
  bool has_begun_ = false;
};

}  // namespace ringloader::net
