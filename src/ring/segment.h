// One mapping of the shared file: a page or more of slot words, then equally large slots.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <boost/interprocess/mapped_region.hpp>
#include <memory>
#include <span>
#include <vector>

#include "ring/shared_file.h"
#include "ring/slot_word.h"

namespace ringloader {

/// The consumer's own record of a slot. Whoever has the slot (a lease, or the ring) may change it.
struct Slot {
  enum class Backing : std::uint8_t {
    shared,
    detached,  ///< Private memory since a fork; the file's range is empty.
    lost,      ///< A remapping failed, so the range is never written or discarded again.
  };

  SlotWord* word = nullptr;
  const SharedFile* file = nullptr;
  std::uint64_t offset = 0;
  std::span<std::byte> memory;
  std::size_t resident = 0;  ///< How many leading bytes may be in memory.
  std::size_t pinned = 0;    ///< How many are registered with the CUDA driver.
  int pinned_on = 0;         ///< The device in whose context they are.
  bool is_outgrown = false;  ///< A batch was longer than that, so it is to be unpinned.
  bool is_recent = false;    ///< It has been leased since the last `Ring::cool_idle`.
  Backing backing = Backing::shared;
  Slot* next_released = nullptr;
  std::weak_ptr<void> tenant;

  /// A much larger slot would keep all of its memory for as long as the small batch is held.
  [[nodiscard]] bool suits(std::size_t bytes) const {
    return memory.size() >= bytes && resident / 4 <= bytes;
  }

  // Neither of these may be called on a pinned slot: the GPU would go on reading the old pages.

  /// Gives the memory back to the system, and leaves the slot shared and empty.
  void cool() noexcept;

  /// Turns the first `resident` bytes into private memory, which a fork copies like any other.
  /// Other threads may read and write them meanwhile.
  void detach() noexcept;
};

/// Lock-free.
class SlotStack {
 public:
  void push(Slot& slot) noexcept {
    slot.next_released = top_.load();
    while (!top_.compare_exchange_weak(slot.next_released, &slot)) {
    }
  }

  /// The slot that was pushed last, which leads to the others by `next_released`.
  Slot* take_all() noexcept { return top_.exchange(nullptr); }

 private:
  std::atomic<Slot*> top_ = nullptr;
};

/// What a forked child gets in place of a pinned slot, whose mapping the parent has to keep.
class ChildsCopy {
 public:
  /// In the parent, before the fork.
  explicit ChildsCopy(std::span<std::byte> memory) noexcept;
  ~ChildsCopy();
  ChildsCopy(const ChildsCopy&) = delete;
  ChildsCopy& operator=(const ChildsCopy&) = delete;

  /// In the child. Without the memory for a copy, the child goes on sharing the slot.
  void move_into_place() noexcept;

 private:
  std::span<std::byte> memory_;
  void* copy_;
};

class Segment {
 public:
  /// `slot_bytes` is a multiple of the page size.
  Segment(std::shared_ptr<SharedFile> file, std::size_t slots, std::size_t slot_bytes);
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  std::span<Slot> slots() { return slots_; }

 private:
  std::shared_ptr<SharedFile> file_;
  pid_t creator_;
  std::size_t header_bytes_;
  std::uint64_t offset_;
  boost::interprocess::mapped_region region_;
  std::vector<Slot> slots_;
};

std::size_t round_up_to_pages(std::size_t bytes);

/// Throws std::bad_alloc.
boost::interprocess::mapped_region map(const SharedFile& file, std::uint64_t offset,
                                       std::size_t bytes);

/// Faults each page in for writing, without changing what any thread sees in it. In a private
/// mapping that makes a copy.
void touch_pages(std::span<std::byte> memory);

/// Of a copy-on-write mapping, which is then independent of its file.
void copy_pages_now(std::span<std::byte> memory);

}  // namespace ringloader
