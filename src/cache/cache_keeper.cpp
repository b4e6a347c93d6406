#include "cache/cache_keeper.h"

#include <sys/resource.h>

#include <map>
#include <mutex>
#include <stdexcept>

#include "io/machine_share.h"
#include "io/per_process.h"

namespace ringloader {

struct CacheKeeper::Shared {
  std::shared_ptr<CacheMemory> memory;  ///< Guarded by the process's lock.
  std::atomic<std::size_t> files = 0;   ///< Of all loaders.
};

namespace {

struct Caches {
  std::mutex lock;
  std::map<std::optional<std::size_t>, std::weak_ptr<CacheKeeper::Shared>> by_size;
};

}  // namespace

CacheKeeper::~CacheKeeper() {
  if (shared_) shared_->files -= files_;
}

std::size_t CacheKeeper::capacity() const {
  std::size_t bytes = bytes_ ? *bytes_ : memory_share() / 10;
  // A file that grows past `ulimit -f` brings a signal, and under `ulimit -v` others need room too.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0) bytes = std::min<std::size_t>(bytes, limit.rlim_cur);
  if (!bytes_ && getrlimit(RLIMIT_AS, &limit) == 0) {
    bytes = std::min<std::size_t>(bytes, limit.rlim_cur / 100);
  }
  return bytes;
}

void CacheKeeper::join() {
  std::weak_ptr<Shared>& known = per_process<Caches>().by_size[bytes_];
  std::shared_ptr<Shared> shared = known.lock();
  if (!shared) {
    const std::size_t bytes = capacity();
    if (bytes < SharedMap::kLeastBytes) return;
    shared = std::make_shared<Shared>();
    shared->memory = std::make_shared<CacheMemory>(bytes);
    known = shared;
  }
  account_ = shared->memory->open_account();
  shared_ = std::move(shared);
}

std::shared_ptr<ImageCache> CacheKeeper::for_epoch(std::size_t files) {
  const std::scoped_lock guard(per_process<Caches>().lock);
  try {
    if (!shared_) join();
    if (!shared_) return nullptr;
    shared_->files += files - std::exchange(files_, files);
    std::shared_ptr<CacheMemory>& memory = shared_->memory;
    if (memory->is_worn_out(shared_->files)) memory = memory->successor();
    return std::make_shared<ImageCache>(memory, ImageCache::Terms{mode_, files, account_});
  } catch (const std::exception& error) {
    if (!bytes_ && mode_ == CacheMode::automatic) return nullptr;
    throw std::runtime_error("a cache of " + std::to_string(capacity()) +
                             " bytes cannot be mapped (" + error.what() +
                             "). Pass a smaller cache_bytes.");
  }
}

CacheKeeper::Usage CacheKeeper::usage() const {
  if (!shared_) return {.capacity = capacity()};
  const std::scoped_lock guard(per_process<Caches>().lock);
  const CacheMemory& memory = *shared_->memory;
  return {memory.map().used(), memory.map().capacity(), memory.hits(account_)};
}

}  // namespace ringloader
