#pragma once

#include <sys/mman.h>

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

  /// For room of which little is ever written. In the heap, all of it would soon take memory.
  struct Sparse {};

  Buffer() = default;
  explicit Buffer(Sparse) : is_sparse_(true) {}
  ~Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    memory_ = std::move(other.memory_);
    data_ = std::exchange(other.data_, nullptr);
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
    if (!memory_ || bytes > capacity_ || (capacity_ > kKeep && bytes < capacity_ / 4)) {
      *this = Buffer();
      const std::size_t capacity = bytes + bytes / 4;
      // glibc's own aligned blocks do not fit into the gaps that others of their size have left.
      memory_ = allocate(capacity + kSlack + kAlignment);
      data_ = memory_.get() + -reinterpret_cast<std::uintptr_t>(memory_.get()) % kAlignment;
      capacity_ = capacity;
    }
    size_ = bytes;
#ifdef ASAN_POISON_MEMORY_REGION  // These do nothing unless AddressSanitizer is on.
    ASAN_POISON_MEMORY_REGION(memory_.get(), data_ - memory_.get());
    ASAN_UNPOISON_MEMORY_REGION(data_, bytes + kSlack);
    ASAN_POISON_MEMORY_REGION(data_ + bytes + kSlack,
                              memory_.get() + capacity_ + kAlignment - data_ - bytes);
#endif
    return reinterpret_cast<T*>(data_);
  }

  [[nodiscard]] std::span<const std::uint8_t> bytes() const { return {data_, size_}; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  static constexpr std::size_t kAlignment = 64;
  struct Free {
    std::size_t mapped;  ///< Zero for the heap.
    void operator()(std::uint8_t* memory) const {
      if (mapped == 0) return operator delete(memory);
#ifdef ASAN_UNPOISON_MEMORY_REGION
      ASAN_UNPOISON_MEMORY_REGION(memory, mapped);
#endif
      munmap(memory, mapped);
    }
  };
  using Memory = std::unique_ptr<std::uint8_t, Free>;

  [[nodiscard]] Memory allocate(std::size_t bytes) const {
    if (!is_sparse_) return {static_cast<std::uint8_t*>(operator new(bytes)), Free{}};
    void* const memory =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    return {static_cast<std::uint8_t*>(memory), Free{bytes}};
  }

  Memory memory_;
  std::uint8_t* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
  bool is_sparse_ = false;  ///< An assignment leaves it as it is.
};

}  // namespace ringloader
