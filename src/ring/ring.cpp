#include "ring/ring.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <new>
#include <stdexcept>
#include <utility>
#include <vector>

#include "ring/pinned_slots.h"
#include "ring/segment.h"

namespace ringloader {

struct RingState {
  const pid_t creator = getpid();

  // Lock-free: what a dropped lease touches.
  SlotStack released;
  std::atomic<std::size_t> leased = 0;
  std::atomic<std::size_t> warm_count = 0;
  std::atomic<std::size_t> warm_limit = 2;

  // Guarded by the process's lock.
  std::shared_ptr<SharedFile> lent_file;
  std::vector<std::unique_ptr<Segment>> segments;
  std::vector<Slot*> warm;  // Most recently released last.
  struct SizeClass {
    std::vector<Slot*> cold;
    std::size_t total = 0;
  };
  std::map<std::size_t, SizeClass> by_capacity;

  PinnedSlots pinned;

  RingState() = default;
  RingState(const RingState&) = delete;
  RingState& operator=(const RingState&) = delete;
  ~RingState();

  void give_back(Slot& slot) noexcept;
  void collect_released();
  void retire(Slot& slot);
  Slot& pick(std::size_t bytes, bool is_exact);
  Slot* find(const std::byte* address);
};

namespace {

/// What all rings of this process share. Never destroyed: leases may outlive static destructors.
struct Process {
  std::mutex lock;
  std::weak_ptr<SharedFile> file;
  std::vector<std::weak_ptr<RingState>> rings;
  std::list<ChildsCopy> childs_copies;

  /// For the driver's calls and the next member. It is taken before the other lock.
  std::mutex driver_lock;
  /// The rings with pinned slots, which must stay mapped until they are settled.
  std::vector<std::shared_ptr<RingState>> pinning;
};

Process& process();

void detach_held_slots(RingState& ring) {
  for (const auto& segment : ring.segments) {
    for (Slot& slot : segment->slots()) {
      const auto tenant = slot.tenant.lock();  // Keeps other threads from releasing the slot.
      if (!tenant || slot.word->state() != SlotWord::State::held) continue;
      if (slot.pinned > 0) {
        process().childs_copies.emplace_back(slot.memory.first(slot.resident));
      } else {
        slot.detach();
      }
    }
  }
}

void before_fork() {
  process().driver_lock.lock();
  process().lock.lock();
  for (const auto& weak : process().rings) {
    if (const auto ring = weak.lock()) detach_held_slots(*ring);
  }
}

void after_fork_in_parent() {
  process().childs_copies.clear();
  process().lock.unlock();
  process().driver_lock.unlock();
}

void after_fork_in_child() {
  for (ChildsCopy& copy : process().childs_copies) copy.move_into_place();
  process().childs_copies.clear();
  process().file.reset();
  process().rings.clear();
  process().pinning.clear();
  process().lock.unlock();
  process().driver_lock.unlock();
}

Process& process() {
  static Process* const instance = [] {
    auto* made = new Process();
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    return made;
  }();
  return *instance;
}

std::shared_ptr<SharedFile> shared_file() {
  auto file = process().file.lock();
  if (!file) process().file = file = std::make_shared<SharedFile>();
  return file;
}

}  // namespace

RingState::~RingState() {
  if (getpid() != creator) return;
  for (const auto& segment : segments) {
    for (Slot& slot : segment->slots()) slot.cool();
  }
}

void RingState::give_back(Slot& slot) noexcept {
  if (getpid() != creator) {
    // The word and the file are the parent's. Only a private copy is the child's to free.
    if (slot.backing == Slot::Backing::detached) {
      madvise(slot.memory.data(), slot.resident, MADV_DONTNEED);
    }
    return;
  }
  slot.word->release();
  --leased;
  if (slot.pinned > 0) return pinned.release(slot);
  if (warm_count++ >= warm_limit || slot.backing != Slot::Backing::shared) {
    --warm_count;
    slot.cool();
  }
  if (slot.backing != Slot::Backing::lost) released.push(slot);
}

void RingState::collect_released() {
  const auto known = static_cast<std::ptrdiff_t>(warm.size());
  for (Slot* slot = released.take_all(); slot != nullptr; slot = slot->next_released) {
    (slot->resident > 0 ? warm : by_capacity[slot->memory.size()].cold).push_back(slot);
  }
  std::reverse(warm.begin() + known, warm.end());
}

void RingState::retire(Slot& slot) {
  slot.cool();
  by_capacity[slot.memory.size()].cold.push_back(&slot);
}

Slot* RingState::find(const std::byte* address) {
  for (const auto& segment : segments) {
    const std::span<Slot> slots = segment->slots();
    const auto distance = reinterpret_cast<std::uintptr_t>(address) -
                          reinterpret_cast<std::uintptr_t>(slots.front().memory.data());
    const std::size_t index = distance / slots.front().memory.size();
    if (index < slots.size()) return &slots[index];
  }
  return nullptr;
}

Slot& RingState::pick(std::size_t bytes, bool is_exact) {
  if (Slot* slot = pinned.take(bytes, is_exact)) return *slot;
  collect_released();
  const auto fit = std::find_if(warm.rbegin(), warm.rend(),
                                [&](const Slot* slot) { return slot->suits(bytes); });
  if (fit != warm.rend()) {
    Slot* slot = *fit;
    warm.erase(std::next(fit).base());
    --warm_count;
    return *slot;
  }
  if (!warm.empty() && warm.size() >= warm_limit) {  // Batches have changed size.
    retire(*warm.front());
    warm.erase(warm.begin());
    --warm_count;
  }

  // Segments double, so that thousands of held batches need only a few mappings.
  const std::size_t capacity = std::bit_ceil(bytes);
  SizeClass& size_class = by_capacity[capacity];
  if (size_class.cold.empty()) {
    const std::size_t count = std::max<std::size_t>(size_class.total, 1);
    segments.push_back(std::make_unique<Segment>(shared_file(), count, capacity));
    for (Slot& slot : segments.back()->slots()) size_class.cold.push_back(&slot);
    size_class.total += count;
  }
  Slot* slot = size_class.cold.back();
  size_class.cold.pop_back();
  return *slot;
}

struct Lease::Tenancy {
  std::shared_ptr<RingState> ring;
  Slot* slot = nullptr;
  std::size_t bytes = 0;
  std::size_t resident_before = 0;
  SlotWord::Ticket ticket = 0;

  Tenancy() = default;
  Tenancy(const Tenancy&) = delete;
  Tenancy& operator=(const Tenancy&) = delete;
  ~Tenancy() {
    if (slot != nullptr) ring->give_back(*slot);
  }
};

std::span<std::byte> Lease::bytes() const { return tenancy_->slot->memory.first(tenancy_->bytes); }
std::uint64_t Lease::offset() const { return tenancy_->slot->offset; }

void Lease::shrink(std::size_t used) {
  Slot& slot = *tenancy_->slot;
  tenancy_->bytes = std::min(used, tenancy_->bytes);
  const std::size_t paged = round_up_to_pages(std::max<std::size_t>(tenancy_->bytes, 1));
  slot.resident = std::max(tenancy_->resident_before, paged);
  // Where sizes vary, each slot would else come to hold the memory of the largest batch.
  if (used > 0 && slot.resident > paged + paged / 2 && slot.pinned == 0) {
    slot.file->discard(slot.offset + paged, slot.resident - paged);
    slot.resident = paged;
  }
  if (slot.pinned == 0 || slot.pinned >= tenancy_->bytes) return;
  slot.is_outgrown = true;
  Lease larger = from(tenancy_->ring, tenancy_->bytes, true);
  std::memcpy(larger.bytes().data(), slot.memory.data(), tenancy_->bytes);
  *this = std::move(larger);
}

bool Lease::publish() const { return tenancy_->slot->word->publish(tenancy_->ticket); }
bool Lease::take() const { return tenancy_->slot->word->take(tenancy_->ticket); }

void Lease::hand_over() const {
  if (!publish() || !take()) throw std::logic_error("a slot was handed over twice");
}

Ring::Ring() : state_(std::make_shared<RingState>()) {
  const std::scoped_lock guard(process().lock);
  std::erase_if(process().rings, [](const auto& ring) { return ring.expired(); });
  process().rings.push_back(state_);
}

Ring::~Ring() {
  if (getpid() != state_->creator) return;
  const std::scoped_lock guard(process().lock);
  state_->warm_limit = 0;
  for (Slot* slot = state_->released.take_all(); slot != nullptr; slot = slot->next_released) {
    slot->cool();
  }
  for (Slot* slot : state_->warm) slot->cool();
}

Lease Lease::from(const std::shared_ptr<RingState>& ring, std::size_t bytes, bool is_exact) {
  if (getpid() != ring->creator) {
    throw std::logic_error("a ring serves only the process that made it, not a forked child");
  }
  constexpr std::size_t kLargest = std::size_t{1} << 44;
  if (bytes > kLargest) throw std::bad_alloc();
  const std::size_t paged = round_up_to_pages(std::max<std::size_t>(bytes, 1));

  Lease lease;
  lease.tenancy_ = std::make_shared<Lease::Tenancy>();
  const std::scoped_lock guard(process().lock);
  Slot& slot = ring->pick(paged, is_exact);
  lease.tenancy_->resident_before = slot.resident;
  slot.resident = std::max(slot.resident, paged);
  slot.tenant = lease.tenancy_;
  slot.is_recent = true;
  ++ring->leased;
  lease.tenancy_->ring = ring;
  lease.tenancy_->slot = &slot;
  lease.tenancy_->bytes = bytes;
  lease.tenancy_->ticket = slot.word->assign(static_cast<std::uint32_t>(ring->creator));
  return lease;
}

Lease Ring::acquire(std::size_t bytes) { return Lease::from(state_, bytes, true); }
Lease Ring::acquire_up_to(std::size_t bytes) { return Lease::from(state_, bytes, false); }

int Ring::descriptor() {
  const std::scoped_lock guard(process().lock);
  state_->lent_file = shared_file();
  return state_->lent_file->descriptor();
}

void Ring::keep_warm(std::size_t slots) {
  std::size_t limit = state_->warm_limit;
  while (limit < slots && !state_->warm_limit.compare_exchange_weak(limit, slots)) {
  }
}

void Ring::cool_idle() {
  const std::scoped_lock guard(process().lock);
  state_->collect_released();
  state_->warm_count -= std::erase_if(state_->warm, [&](Slot* slot) {
    const bool is_idle = !std::exchange(slot->is_recent, false);
    if (is_idle) state_->retire(*slot);
    return is_idle;
  });
}

void Ring::start_pinning(const std::string& library, int device) {
  const std::scoped_lock guard(process().driver_lock);
  state_->pinned.start(library, device);
}

bool Ring::pin(const std::byte* address) {
  if (getpid() != state_->creator) return false;
  const std::scoped_lock driver(process().driver_lock);
  std::unique_lock guard(process().lock);
  Slot* slot = state_->find(address);
  const auto tenant = slot != nullptr ? slot->tenant.lock() : nullptr;
  guard.unlock();
  if (!tenant || slot->word->state() != SlotWord::State::held) return false;
  if (std::ranges::count(process().pinning, state_) == 0) process().pinning.push_back(state_);
  return state_->pinned.pin(*slot, static_cast<Lease::Tenancy*>(tenant.get())->bytes);
}

void Ring::settle() {
  const std::scoped_lock driver(process().driver_lock);
  for (const auto& ring : process().pinning) {
    for (Slot* slot : ring->pinned.settle(ring->warm_limit)) {
      const std::scoped_lock guard(process().lock);
      ring->retire(*slot);
    }
  }
  std::erase_if(process().pinning, [](const auto& ring) { return ring->pinned.count() == 0; });
}

std::string Ring::pinning_failure() const {
  const std::scoped_lock guard(process().lock);
  return state_->pinned.failure();
}

Ring::Usage Ring::usage() const {
  const std::scoped_lock guard(process().lock);
  return {.leased = state_->leased, .warm = state_->warm_count, .pinned = state_->pinned.count()};
}

}  // namespace ringloader
