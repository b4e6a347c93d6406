#include "ring/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace ringloader {

SharedFile::SharedFile() : descriptor_(memfd_create("ringloader", MFD_CLOEXEC)) {
  if (descriptor_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot create the ring's memory file");
  }
}

SharedFile::~SharedFile() { close(descriptor_); }

std::uint64_t SharedFile::extend(std::size_t bytes) {
  const std::uint64_t offset = size_;
  if (ftruncate(descriptor_, static_cast<off_t>(offset + bytes)) != 0) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot grow the ring's memory file (is `ulimit -f` set?)");
  }
  size_ += bytes;
  return offset;
}

void SharedFile::discard(std::uint64_t offset, std::size_t bytes) const noexcept {
  // Where holes are not supported the memory stays in use, and nothing else is lost.
  fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

bool SharedFile::remap(std::span<std::byte> memory, std::uint64_t offset,
                       Sharing sharing) const noexcept {
  const int kind = sharing == Sharing::shared ? MAP_SHARED : MAP_PRIVATE;
  return mmap(memory.data(), memory.size(), PROT_READ | PROT_WRITE, kind | MAP_FIXED, descriptor_,
              static_cast<off_t>(offset)) != MAP_FAILED;
}

}  // namespace ringloader
