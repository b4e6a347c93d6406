#include "ring/segment.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>
#include <utility>

namespace ringloader {

namespace ipc = boost::interprocess;

namespace {

/// It changes no value, also while another thread writes.
void write_to_each_page(std::span<std::byte> memory) {
  for (std::size_t at = 0; at < memory.size(); at += ipc::mapped_region::get_page_size()) {
    const std::atomic_ref<std::byte> first(memory[at]);
    std::byte seen = first.load();
    while (!first.compare_exchange_weak(seen, seen)) {
    }
  }
}

}  // namespace

void touch_pages(std::span<std::byte> memory) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, since Linux 5.14
  if (madvise(memory.data(), memory.size(), kPopulateWrite) != 0) write_to_each_page(memory);
}

void copy_pages_now(std::span<std::byte> memory) {
  touch_pages(memory);
  write_to_each_page(memory);  // An emulator may ignore the advice.
}

ipc::mapped_region map(const SharedFile& file, std::uint64_t offset, std::size_t bytes) {
  try {
    return {file, ipc::read_write, static_cast<ipc::offset_t>(offset), bytes};
  } catch (const ipc::interprocess_exception&) {
    throw std::bad_alloc();
  }
}

std::size_t round_up_to_pages(std::size_t bytes) {
  const std::size_t page = ipc::mapped_region::get_page_size();
  return (bytes + page - 1) / page * page;
}

void Slot::cool() noexcept {
  if (backing == Backing::detached) {
    const bool mapped = file->remap(memory.first(resident), offset, SharedFile::Sharing::shared);
    backing = mapped ? Backing::shared : Backing::lost;
  }
  if (backing == Backing::shared && resident > 0) file->discard(offset, resident);
  resident = 0;
}

void Slot::detach() noexcept {
  if (backing != Backing::shared || resident == 0) return;
  const auto used = memory.first(resident);
  if (!file->remap(used, offset, SharedFile::Sharing::copy_on_write)) {
    backing = Backing::lost;
    return;
  }
  copy_pages_now(used);
  file->discard(offset, resident);
  backing = Backing::detached;
}

ChildsCopy::ChildsCopy(std::span<std::byte> memory) noexcept
    : memory_(memory),
      copy_(mmap(nullptr, memory.size(), PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0)) {
  if (copy_ != MAP_FAILED) std::memcpy(copy_, memory.data(), memory.size());
}

ChildsCopy::~ChildsCopy() {
  if (copy_ != MAP_FAILED) munmap(copy_, memory_.size());
}

void ChildsCopy::move_into_place() noexcept {
  if (copy_ == MAP_FAILED) return;
  mremap(std::exchange(copy_, MAP_FAILED), memory_.size(), memory_.size(),
         MREMAP_MAYMOVE | MREMAP_FIXED, memory_.data());
}

Segment::Segment(std::shared_ptr<SharedFile> file, std::size_t slots, std::size_t slot_bytes)
    : file_(std::move(file)),
      creator_(getpid()),
      header_bytes_(round_up_to_pages(slots * sizeof(SlotWord))),
      offset_(file_->extend(header_bytes_ + slots * slot_bytes)),
      region_(map(*file_, offset_, header_bytes_ + slots * slot_bytes)),
      slots_(slots) {
  auto* base = static_cast<std::byte*>(region_.get_address());
  for (std::size_t i = 0; i < slots; ++i) {
    const std::size_t start = header_bytes_ + i * slot_bytes;
    slots_[i].word = new (base + i * sizeof(SlotWord)) SlotWord();
    slots_[i].file = file_.get();
    slots_[i].offset = offset_ + start;
    slots_[i].memory = {base + start, slot_bytes};
  }
}

Segment::~Segment() {
  if (getpid() == creator_) file_->discard(offset_, header_bytes_);
}

}  // namespace ringloader
