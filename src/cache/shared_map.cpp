#include "cache/shared_map.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace ringloader {
namespace {

using Atomic = std::atomic_ref<std::uint64_t>;
static_assert(Atomic::is_always_lock_free);

constexpr std::size_t aligned(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

/// One call for many pages is cheaper than a fault for each. Kernels before 5.14 ignore it.
void populate(std::byte* first, std::size_t bytes) {
  constexpr int kPopulateWrite = 23;
  static const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t before = reinterpret_cast<std::uintptr_t>(first) % page;
  if (bytes > 4 * page) madvise(first - before, before + bytes, kPopulateWrite);
}

}  // namespace

/// The buckets follow it, then the notes, and then the entries. Each bucket holds the offset of its
/// newest entry, or 0.
struct SharedMap::Head {
  std::uint64_t buckets;
  std::uint64_t first_entry;
  std::uint64_t budget;
  std::uint64_t end;
};

/// The key follows it, and then the value.
struct SharedMap::Entry {
  std::uint64_t older;
  std::uint64_t key_bytes;
  std::uint64_t value_bytes;

  static std::size_t bytes_for(std::string_view key, std::size_t value) {
    return sizeof(Entry) + aligned(key.size()) + aligned(value);
  }
};

SharedMap::SharedMap(std::size_t bytes, std::size_t note_bytes) {
  file_.extend(bytes);
  region_ = {file_, boost::interprocess::read_write};
  head().buckets = std::clamp<std::size_t>(bytes / 2048, 1, 1 << 24);
  head().end = head().first_entry = notes() - at(0) + aligned(note_bytes);
}

SharedMap::SharedMap(int descriptor)
    : file_(descriptor), region_(file_, boost::interprocess::read_write) {}

std::byte* SharedMap::at(std::uint64_t offset) const {
  return static_cast<std::byte*>(region_.get_address()) + offset;
}

SharedMap::Head& SharedMap::head() const { return *reinterpret_cast<Head*>(at(0)); }

std::uint64_t& SharedMap::bucket(std::string_view key) const {
  auto* const buckets = reinterpret_cast<std::uint64_t*>(at(sizeof(Head)));
  return buckets[std::hash<std::string_view>()(key) % head().buckets];
}

std::size_t SharedMap::capacity() const { return region_.get_size(); }
std::size_t SharedMap::budget() const {
  return std::min<std::size_t>(Atomic(head().budget).load(), capacity());
}
void SharedMap::add_to_budget(std::size_t bytes) { Atomic(head().budget) += bytes; }
std::size_t SharedMap::used() const { return Atomic(head().end).load() - head().first_entry; }

std::byte* SharedMap::notes() const {
  return at(sizeof(Head) + head().buckets * sizeof(std::uint64_t));
}

std::span<const std::byte> SharedMap::find(std::string_view key) const {
  return find_from(Atomic(bucket(key)).load(), key);
}

std::span<const std::byte> SharedMap::find_from(std::uint64_t offset, std::string_view key) const {
  while (offset != 0) {
    const auto& entry = *reinterpret_cast<const Entry*>(at(offset));
    const std::byte* const text = at(offset + sizeof(Entry));
    if (std::string_view(reinterpret_cast<const char*>(text), entry.key_bytes) == key) {
      return {text + aligned(key.size()), entry.value_bytes};
    }
    offset = entry.older;
  }
  return {};
}

bool SharedMap::has_room(std::string_view key, std::size_t bytes) const {
  return Atomic(head().end).load() + Entry::bytes_for(key, bytes) <= budget();
}

bool SharedMap::claim(std::string_view key) {
  const Entry* own = nullptr;
  const auto note = [&](std::byte* value) {
    own = reinterpret_cast<const Entry*>(value - aligned(key.size()) - sizeof(Entry));
  };
  return find(key).empty() && put(key, 1, note) && find_from(own->older, key).empty();
}

bool SharedMap::put(std::string_view key, std::size_t bytes,
                    const std::function<void(std::byte*)>& fill) {
  const std::size_t total = Entry::bytes_for(key, bytes);
  std::uint64_t offset = Atomic(head().end).load();
  do {
    if (offset + total > budget()) return false;
  } while (!Atomic(head().end).compare_exchange_weak(offset, offset + total));

  populate(at(offset), total);
  const Atomic newest(bucket(key));
  auto* const entry = new (at(offset)) Entry{newest.load(), key.size(), bytes};
  std::memcpy(at(offset + sizeof(Entry)), key.data(), key.size());
  fill(at(offset + sizeof(Entry) + aligned(key.size())));
  for (std::uint64_t older = entry->older; !newest.compare_exchange_weak(older, offset);) {
    entry->older = older;
  }
  return true;
}

}  // namespace ringloader
