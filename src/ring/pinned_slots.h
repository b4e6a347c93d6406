// The slots of one ring that are registered with the CUDA driver.
//
//   leased --release--> released --settle--> fenced --settle--> idle --take--> leased
//                                                                 '--settle--> unpinned
//
// A GPU may still be copying from a slot whose last tensor is gone. So it is neither written nor
// freed until a fence that was recorded after its release has passed.
//
// `release` is lock-free. It, `take` and `failure` never call or wait for the driver. Calls of
// `start`, `pin` and `settle` must not overlap.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "ring/cuda.h"
#include "ring/segment.h"

namespace ringloader {

class PinnedSlots {
 public:
  /// Has no effect after the first call.
  void start(const std::string& library, int device);

  /// Why no more slots are pinned. Empty until a call of the driver has failed.
  [[nodiscard]] std::string failure() const;

  [[nodiscard]] std::size_t count() const { return count_; }

  /// For a leased slot that the GPU has not been told of since it was acquired.
  bool pin(Slot& slot, std::size_t bytes);

  void release(Slot& slot) noexcept { released_.push(slot); }

  /// Null if no idle slot suits. If the size `is_exact`, that many bytes of it are pinned.
  Slot* take(std::size_t bytes, bool is_exact);

  /// Moves slots along, and returns those that it has unpinned: outgrown ones, and those beyond
  /// `keep` that have long been idle, or all idle ones if `keep` is 0.
  std::vector<Slot*> settle(std::size_t keep);

 private:
  void fence_released();
  void collect_passed(std::size_t keep);
  void fail(const CudaError& error);

  struct Fenced {
    Cuda::Fence fence;
    std::vector<Slot*> slots;
  };
  struct Idle {
    Slot* slot;
    std::uint64_t since;
  };

  Cuda* cuda_ = nullptr;
  int device_ = 0;
  std::atomic<std::size_t> count_ = 0;
  std::atomic<bool> batches_grow_ = false;
  std::uint64_t settlings_ = 0;
  SlotStack released_;
  std::vector<Slot*> unfenced_;
  std::deque<Fenced> fenced_;
  std::vector<Slot*> unwanted_;

  mutable std::mutex lock_;  ///< For the next two.
  std::string failure_;
  std::deque<Idle> idle_;  ///< Most recently used last.
};

}  // namespace ringloader
