// One loader's cache from epoch to epoch: its size, and when it is replaced. Not thread-safe.
#pragma once

#include "pipeline/image_cache.h"

namespace ringloader {

class CacheKeeper {
 public:
  /// Without `bytes`, it takes a tenth of the memory that is available when it is first used.
  CacheKeeper(CacheMode mode, std::optional<std::size_t> bytes) : mode_(mode), bytes_(bytes) {}

  /// Null if there is no room for one. If the user has chosen a mode or a size and it cannot be
  /// mapped, that throws std::runtime_error.
  std::shared_ptr<ImageCache> for_epoch(std::size_t files);

  /// The hits are those of all epochs. Before the first, the capacity is what it would be now.
  [[nodiscard]] ImageCache::Usage usage() const;

 private:
  [[nodiscard]] std::size_t capacity() const;

  CacheMode mode_;
  std::optional<std::size_t> bytes_;
  std::shared_ptr<ImageCache> cache_;
  std::size_t earlier_hits_ = 0;
};

}  // namespace ringloader
