// The anonymous memory file that backs every ring of one process.
//
// A memfd has no name to leak or collide, and the size of /dev/shm does not limit it. One file
// serves all rings, so batches that outlive their loaders hold a single descriptor between them.
// The file is sparse: a range costs memory only once it is written. Not thread-safe.
#pragma once

#include <boost/interprocess/detail/os_file_functions.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ringloader {

class SharedFile {
 public:
  SharedFile();
  /// Another process's file. It takes the descriptor over, and only maps and discards.
  explicit SharedFile(int descriptor) : descriptor_(descriptor) {}
  ~SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  [[nodiscard]] int descriptor() const { return descriptor_; }

  /// Appends `bytes` of zeros and returns their offset. Offsets are never handed out twice.
  std::uint64_t extend(std::size_t bytes);

  /// Gives a range's memory back to the system. Any thread of the creating process may call it.
  void discard(std::uint64_t offset, std::size_t bytes) const noexcept;

  enum class Sharing : std::uint8_t { shared, copy_on_write };

  /// Atomically replaces the mapping of `memory` by one of this file at `offset`.
  [[nodiscard]] bool remap(std::span<std::byte> memory, std::uint64_t offset,
                           Sharing sharing) const noexcept;

  /// What boost::interprocess::mapped_region asks of a mappable object.
  [[nodiscard]] boost::interprocess::mapping_handle_t get_mapping_handle() const {
    return boost::interprocess::ipcdetail::mapping_handle_from_file_handle(descriptor_);
  }

 private:
  int descriptor_;
  std::uint64_t size_ = 0;
};

}  // namespace ringloader
