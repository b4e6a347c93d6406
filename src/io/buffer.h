#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <utility>

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#endif

namespace ringloader {

/// Reusable, uninitialised, vector-aligned memory. A whole vector may be read or written at any
/// position inside it: there is slack behind the last byte.
class Buffer {
 public:
  static constexpr std::size_t kSlack = 64;

  Buffer() = default;
  ~Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    data_ = std::move(other.data_);
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, 0);
    return *this;
  }

  /// Makes room for `count` values. The old contents are lost.
  template <typename T = std::uint8_t>
  T* reset(std::size_t count) {
    const std::size_t bytes = count * sizeof(T);
    // One huge image must not keep its memory for the rest of the epoch.
    constexpr std::size_t kKeep = std::size_t{64} << 20;
    if (!data_ || bytes > capacity_ || (capacity_ > kKeep && bytes < capacity_ / 4)) {
      *this = Buffer();
      const std::size_t capacity = bytes + bytes / 4;
      data_.reset(static_cast<std::uint8_t*>(operator new(capacity + kSlack, kAlignment)));
      capacity_ = capacity;
    }
    size_ = bytes;
#ifdef ASAN_POISON_MEMORY_REGION  // These do nothing unless AddressSanitizer is on.
    ASAN_UNPOISON_MEMORY_REGION(data_.get(), bytes + kSlack);
    ASAN_POISON_MEMORY_REGION(data_.get() + bytes + kSlack, capacity_ - bytes);
#endif
    return reinterpret_cast<T*>(data_.get());
  }

  [[nodiscard]] std::span<const std::uint8_t> bytes() const { return {data_.get(), size_}; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(std::uint8_t* data) const { operator delete(data, kAlignment); }
  };

  std::unique_ptr<std::uint8_t, Free> data_;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace ringloader
