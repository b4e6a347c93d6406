#include "ring/pinned_slots.h"

#include <algorithm>
#include <utility>

namespace ringloader {

void PinnedSlots::start(const std::string& library, int device) {
  if (cuda_ != nullptr || !failure_.empty()) return;
  try {
    cuda_ = &Cuda::of(library);
    device_ = device;
  } catch (const CudaError& error) {
    failure_ = error.what();
  }
}

bool PinnedSlots::pin(Slot& slot, std::size_t bytes) {
  if (slot.pinned >= bytes) return true;
  if (cuda_ == nullptr || slot.backing != Slot::Backing::shared) return false;
  try {
    // Batches that grow bit by bit must not be registered again each time.
    const std::size_t wanted = std::max(bytes, slot.pinned + slot.pinned / 4);
    // Also after a failure: torch would take a slot that is partly pinned for a pinned one.
    if (slot.pinned > 0) unpin(slot);
    if (!failure_.empty()) return false;
    const auto memory = slot.memory.first(std::min(round_up_to_pages(wanted), slot.memory.size()));
    slot.resident = std::max(slot.resident, memory.size());
    cuda_->pin(memory, device_);
    slot.pinned = memory.size();
    ++count_;
    return true;
  } catch (const CudaError& error) {
    failure_ = error.what();
    return false;
  }
}

void PinnedSlots::unpin(Slot& slot) {
  cuda_->unpin(slot.memory.data(), device_);
  slot.pinned = 0;
  --count_;
}

Slot* PinnedSlots::take(std::size_t bytes) {
  const auto fit = std::find_if(idle_.rbegin(), idle_.rend(),
                                [&](const Idle& idle) { return idle.slot->suits(bytes); });
  if (fit == idle_.rend()) return nullptr;
  Slot* slot = fit->slot;
  idle_.erase(std::next(fit).base());
  return slot;
}

void PinnedSlots::fence_released() {
  for (Slot* slot = released_.take_all(); slot != nullptr; slot = slot->next_released) {
    unfenced_.push_back(slot);
  }
  if (unfenced_.empty()) return;
  Cuda::Fence fence = cuda_->record();
  fenced_.push_back({std::move(fence), std::exchange(unfenced_, {})});
}

std::vector<Slot*> PinnedSlots::settle(std::size_t keep) {
  // How far the GPU lags varies from step to step, and registering costs many steps' worth.
  constexpr std::uint64_t kLongIdle = 64;
  ++settlings_;
  std::vector<Slot*> unpinned;
  try {
    fence_released();
    for (; !fenced_.empty() && cuda_->has_passed(fenced_.front().fence); fenced_.pop_front()) {
      for (Slot* slot : fenced_.front().slots) idle_.push_back({slot, settlings_});
    }
    while (idle_.size() > keep && (keep == 0 || settlings_ - idle_.front().since > kLongIdle)) {
      unpin(*idle_.front().slot);
      unpinned.push_back(idle_.front().slot);
      idle_.pop_front();
    }
  } catch (const CudaError& error) {
    failure_ = error.what();  // Each slot stays where it is, for the next call to try again.
  }
  return unpinned;
}

}  // namespace ringloader
