// The child that holds a snapshot, and the queue through which it is asked for rows.
//
// The queue lies in memory that both processes share. One thread of the parent at a time adds to
// it. The child serves requests in order and holds no lock, so its death leaves nothing stuck.
#pragma once

#include <array>
#include <atomic>
#include <chrono>

#include "pipeline/rows.h"

namespace ringloader {

/// A number that only rises, and that threads of any process can wait for. It may wrap around.
class SharedCounter {
 public:
  void raise();
  [[nodiscard]] bool has_reached(std::uint32_t target) const {
    return static_cast<std::int32_t>(value_ - target) >= 0;
  }
  /// It may return early. If the wait `is_short`, spinning at first saves both sides a system call.
  bool wait_for(std::uint32_t target, std::chrono::milliseconds timeout, bool is_short);

 private:
  std::atomic<std::uint32_t> value_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
};

struct SnapshotQueue {
  /// To gather rows of an array into a slot. Offsets are from the slot's start.
  struct Request {
    const std::byte* data = nullptr;
    std::size_t element_size = 0;
    std::size_t rank = 0;
    std::size_t count = 0;
    std::size_t indices_at = 0;
    std::size_t rows_at = 0;
    std::uint64_t slot_offset = 0;
    std::size_t slot_bytes = 0;
    std::array<Dimension, 65> dimensions;  ///< One more than NumPy allows.
  };
  static constexpr std::uint32_t kLength = 128;

  alignas(64) SharedCounter submitted;
  alignas(64) SharedCounter finished;
  /// How many iterators need the child. It sets -1 when it leaves.
  alignas(64) std::atomic<int> users = 1;
  std::array<Request, kLength> requests;
};

/// The child's life, which it ends once it has had no user and no request for a while.
[[noreturn]] void serve_snapshot(SnapshotQueue& queue, int ring_descriptor, int threads) noexcept;

}  // namespace ringloader
