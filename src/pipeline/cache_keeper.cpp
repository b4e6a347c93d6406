#include "pipeline/cache_keeper.h"

#include <sys/resource.h>

#include <stdexcept>

#include "pipeline/share.h"

namespace ringloader {

std::size_t CacheKeeper::capacity() const {
  if (cache_) return cache_->usage().capacity;
  std::size_t bytes = bytes_ ? *bytes_ : memory_share() / 10;
  // A file that grows past `ulimit -f` brings a signal, and under `ulimit -v` others need room too.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0) bytes = std::min<std::size_t>(bytes, limit.rlim_cur);
  if (!bytes_ && getrlimit(RLIMIT_AS, &limit) == 0) {
    bytes = std::min<std::size_t>(bytes, limit.rlim_cur / 100);
  }
  return bytes;
}

std::shared_ptr<ImageCache> CacheKeeper::for_epoch(std::size_t files) {
  if (cache_ && !cache_->is_worn_out()) return cache_;
  const std::size_t bytes = capacity();
  earlier_hits_ = usage().hits;
  cache_.reset();
  try {
    if (bytes >= SharedMap::kLeastBytes) cache_ = std::make_shared<ImageCache>(mode_, bytes, files);
  } catch (const std::exception& error) {
    if (bytes_ || mode_ != CacheMode::automatic) {
      throw std::runtime_error("a cache of " + std::to_string(bytes) + " bytes cannot be mapped (" +
                               error.what() + "). Pass a smaller cache_bytes.");
    }
  }
  return cache_;
}

ImageCache::Usage CacheKeeper::usage() const {
  ImageCache::Usage usage = cache_ ? cache_->usage() : ImageCache::Usage{.capacity = capacity()};
  usage.hits += earlier_hits_;
  return usage;
}

}  // namespace ringloader
