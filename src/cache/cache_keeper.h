// One loader's share in a cache, from epoch to epoch.
//
// All loaders of a process that ask for the same size have one cache between them. It is made for
// the first epoch of any, and freed with the last. Each keeper is for one thread at a time.
#pragma once

#include "cache/image_cache.h"

namespace ringloader {

class CacheKeeper {
 public:
  /// Without `bytes`, the size is a tenth of the memory that is available when the cache is made.
  CacheKeeper(CacheMode mode, std::optional<std::size_t> bytes) : mode_(mode), bytes_(bytes) {}
  ~CacheKeeper();
  CacheKeeper(const CacheKeeper&) = delete;
  CacheKeeper& operator=(const CacheKeeper&) = delete;

  /// Null if there is no room for one. If the user has chosen a mode or a size and it cannot be
  /// mapped, that throws std::runtime_error.
  std::shared_ptr<ImageCache> for_epoch(std::size_t files);

  struct Usage {
    std::size_t bytes = 0;  ///< For all loaders that share the cache.
    std::size_t capacity = 0;
    std::size_t hits = 0;  ///< Of this loader.
  };
  /// Before the first epoch, the capacity is what it would be now.
  [[nodiscard]] Usage usage() const;

  struct Shared;

 private:
  [[nodiscard]] std::size_t capacity() const;
  void join();

  CacheMode mode_;
  std::optional<std::size_t> bytes_;
  std::shared_ptr<Shared> shared_;
  std::size_t account_ = 0;
  std::size_t files_ = 0;
};

}  // namespace ringloader
