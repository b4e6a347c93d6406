#include "ring/pinned_slots.h"

#include <algorithm>
#include <utility>

namespace ringloader {

std::string PinnedSlots::failure() const {
  const std::scoped_lock guard(lock_);
  return failure_;
}

void PinnedSlots::fail(const CudaError& error) {
  const std::scoped_lock guard(lock_);
  failure_ = error.what();
}

void PinnedSlots::start(const std::string& library, int device) {
  if (cuda_ != nullptr || !failure().empty()) return;
  try {
    cuda_ = &Cuda::of(library);
    device_ = device;
  } catch (const CudaError& error) {
    fail(error);
  }
}

bool PinnedSlots::pin(Slot& slot, std::size_t bytes) {
  if (slot.pinned > 0) return true;
  if (cuda_ == nullptr || slot.backing != Slot::Backing::shared || !failure().empty()) return false;
  try {
    // Batches that grow bit by bit must not need a new slot each time.
    const std::size_t wanted = std::max<std::size_t>(batches_grow_ ? bytes + bytes / 4 : bytes, 1);
    const auto memory = slot.memory.first(std::min(round_up_to_pages(wanted), slot.memory.size()));
    slot.resident = std::max(slot.resident, memory.size());
    slot.pinned_on = cuda_->pin(memory, device_);
    slot.pinned = memory.size();
    ++count_;
    return true;
  } catch (const CudaError& error) {
    fail(error);
    return false;
  }
}

Slot* PinnedSlots::take(std::size_t bytes, bool is_exact) {
  const std::scoped_lock guard(lock_);
  const auto suits = [&](const Idle& idle) { return idle.slot->suits(bytes); };
  const auto fit = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Idle& idle) {
    return suits(idle) && (!is_exact || idle.slot->pinned >= bytes);
  });
  if (fit == idle_.rend()) {
    if (std::ranges::any_of(idle_, suits)) batches_grow_ = true;
    return nullptr;
  }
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

void PinnedSlots::collect_passed(std::size_t keep) {
  // How far the GPU lags varies from step to step, and registering costs many steps' worth.
  constexpr std::uint64_t kLongIdle = 64;
  for (; !fenced_.empty() && cuda_->has_passed(fenced_.front().fence); fenced_.pop_front()) {
    const std::scoped_lock guard(lock_);
    for (Slot* slot : fenced_.front().slots) {
      if (std::exchange(slot->is_outgrown, false)) {
        batches_grow_ = true;
        unwanted_.push_back(slot);
      } else {
        idle_.push_back({slot, settlings_});
      }
    }
  }
  const std::scoped_lock guard(lock_);
  while (idle_.size() > keep && (keep == 0 || settlings_ - idle_.front().since > kLongIdle)) {
    unwanted_.push_back(idle_.front().slot);
    idle_.pop_front();
  }
}

std::vector<Slot*> PinnedSlots::settle(std::size_t keep) {
  ++settlings_;
  std::vector<Slot*> unpinned;
  try {
    fence_released();
    collect_passed(keep);
    for (; !unwanted_.empty(); unwanted_.pop_back()) {
      Slot& slot = *unwanted_.back();
      cuda_->unpin(slot.memory.data(), slot.pinned_on);
      slot.pinned = 0;
      --count_;
      unpinned.push_back(&slot);
    }
  } catch (const CudaError& error) {
    fail(error);  // Each slot stays where it is, for the next call to try again.
  }
  return unpinned;
}

}  // namespace ringloader
