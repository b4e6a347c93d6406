// A pool of shared-memory slots that batches are written into and handed out from.
//
// The ring never waits and never takes a slot back: when all are leased it grows, and it returns
// memory to the system as leases are dropped. Publishing, taking and dropping are lock-free.
// `acquire` takes a lock that is private to the consumer process.
//
// At a fork every held slot becomes private memory, or is copied if it is pinned, so parent and
// child each see an ordinary buffer. A ring serves only the process that made it; a child makes its
// own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace ringloader {

struct RingState;

/// Exclusive use of one slot. The slot returns to the ring when the last copy of the lease is gone.
/// Any thread may drop it, also in a forked child or after the ring is gone; dropping never blocks.
class Lease {
 public:
  Lease() = default;

  explicit operator bool() const { return tenancy_ != nullptr; }

  /// Page-aligned, and as long as was asked for. Holds arbitrary bytes at first.
  [[nodiscard]] std::span<std::byte> bytes() const;

  /// Where the slot lies in the ring's file, for a producer in another process.
  [[nodiscard]] std::uint64_t offset() const;

  /// The producer has written only the first `used` bytes. Asking for far more than is used then
  /// costs nothing but addresses. Call it before `publish`. If only a part of them is pinned, they
  /// move to another slot, since no copy to a GPU may begin in pinned memory and end outside it.
  void shrink(std::size_t used);

  /// The producer has finished writing. It may be a thread, or a child forked after `acquire`.
  /// False if the consumer has given the slot up since.
  [[nodiscard]] bool publish() const;

  /// The consumer takes the published slot over. False while nothing has been published.
  [[nodiscard]] bool take() const;

  /// Both in one, where the consumer knows that the slot is written. Throws std::logic_error if
  /// that has happened already.
  void hand_over() const;

 private:
  friend class Ring;
  struct Tenancy;
  static Lease from(const std::shared_ptr<RingState>& ring, std::size_t bytes, bool is_exact);
  std::shared_ptr<Tenancy> tenancy_;
};

class Ring {
 public:
  Ring();
  ~Ring();
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  /// Any thread of the creating process. Throws std::bad_alloc or std::system_error.
  Lease acquire(std::size_t bytes);

  /// Likewise, for a lease that will be shrunk.
  Lease acquire_up_to(std::size_t bytes);

  /// Of the file that holds the slots. It stays open as long as the ring exists.
  [[nodiscard]] int descriptor();

  /// Keeps up to this many free slots in memory, so that reusing them causes no page faults.
  /// The number only rises.
  void keep_warm(std::size_t slots);

  /// Gives back the memory of the free slots that have not been leased since the last call.
  void cool_idle();

  // The next three call the CUDA driver. They are for a consumer that is asking for a batch, and
  // only while no thread captures a CUDA graph. They may wait for the GPU; `acquire` does not.

  /// Lets `pin` register slots, in the context of `device` unless only others have one. Only the
  /// first call counts.
  void start_pinning(const std::string& library, int device);

  /// Pins the held slot of this ring that `address` lies in, unless it is pinned from earlier use.
  /// False if there is none, or after a failure.
  bool pin(const std::byte* address);

  /// Frees, in all rings of the process, the released pinned slots that no GPU can be reading.
  /// Nothing else frees them.
  static void settle();

  /// What has put an end to pinning, if anything has.
  [[nodiscard]] std::string pinning_failure() const;

  struct Usage {
    std::size_t leased = 0;
    std::size_t warm = 0;  ///< Free slots that are in memory, and not pinned.
    std::size_t pinned = 0;
  };
  [[nodiscard]] Usage usage() const;

 private:
  std::shared_ptr<RingState> state_;
};

}  // namespace ringloader
