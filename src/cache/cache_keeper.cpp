#include "cache/cache_keeper.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <map>
#include <mutex>
#include <set>
#include <stdexcept>

#include "cache/cache_socket.h"
#include "io/machine_share.h"
#include "io/per_process.h"

namespace ringloader {

/// What the loaders of one process share. The process's lock guards it.
struct CacheKeeper::Shared {
  std::string group;  ///< Names the processes that share it too. Empty if there are none.
  std::string socket_name;
  std::size_t capacity = 0;
  std::size_t share = 0;  ///< What this process adds to the budget.
  std::set<CacheKeeper*> keepers = {};
  std::shared_ptr<CacheMemory> memory = {};
  std::unique_ptr<CacheSocket> socket = {};

  /// Takes the group's memory, or a new one.
  void open() {
    socket.reset();
    auto chosen = std::make_shared<CacheMemory>(capacity);
    for (int attempt = 0; attempt < 3 && !group.empty() && !socket; ++attempt) {
      auto joined = CacheSocket::join(socket_name, chosen->map().descriptor());
      if (!joined) break;
      auto offered = std::make_shared<CacheMemory>(fcntl(joined->memory(), F_DUPFD_CLOEXEC, 0));
      if (offered->is_retired()) {
        joined->withdraw();
      } else {
        chosen = std::move(offered);
        socket = std::move(joined);
      }
    }
    chosen->add_to_budget(share);
    memory = std::move(chosen);
  }
};

namespace {

struct Caches {
  std::mutex lock;
  std::map<std::string, std::weak_ptr<CacheKeeper::Shared>> by_name;
};

/// Other releases lay the memory out in other ways.
std::string name_for(const std::string& group, std::optional<std::size_t> bytes) {
  const std::string text = RINGLOADER_VERSION " " + std::to_string(geteuid()) + " " +
                           (bytes ? std::to_string(*bytes) : "") + " " + group;
  return "ringloader-" +
         std::to_string(digest_of(std::as_bytes(std::span(text)), sizeof(CacheEntry)).front());
}

}  // namespace

CacheKeeper::~CacheKeeper() {
  const std::shared_ptr<Shared> freed_last = shared_;  // That takes too long for the lock.
  const std::scoped_lock guard(per_process<Caches>().lock);
  leave();
}

std::size_t CacheKeeper::capacity_for(std::size_t available) const {
  std::size_t bytes = choice_.bytes.value_or(available / 10);
  // A file that grows past `ulimit -f` brings a signal, and under `ulimit -v` others need room too.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0) bytes = std::min<std::size_t>(bytes, limit.rlim_cur);
  if (!choice_.bytes && getrlimit(RLIMIT_AS, &limit) == 0) {
    bytes = std::min<std::size_t>(bytes, limit.rlim_cur / 100);
  }
  return bytes;
}

void CacheKeeper::join(const std::string& group) {
  leave();
  const std::string name = name_for(group, choice_.bytes);
  std::weak_ptr<Shared>& known = per_process<Caches>().by_name[name];
  std::shared_ptr<Shared> shared = known.lock();
  if (!shared) {
    const std::size_t share = capacity_for(memory_share());
    if (share < SharedMap::kLeastBytes) return;
    const std::size_t capacity = group.empty() ? share : capacity_for(available_memory());
    shared = std::make_shared<Shared>(Shared{group, name, std::max(capacity, share), share});
    shared->open();
    known = shared;
  }
  shared->keepers.insert(this);
  shared_ = std::move(shared);
}

void CacheKeeper::leave() {
  if (!shared_) return;
  close_account();
  shared_->keepers.erase(this);
  shared_.reset();
}

void CacheKeeper::close_account() {
  if (account_ && opener_ == getpid()) shared_->memory->note_files(*account_, 0);
  if (account_) earlier_hits_ += shared_->memory->hits(*account_);
  account_.reset();
}

std::shared_ptr<ImageCache> CacheKeeper::for_epoch(std::size_t files) {
  // Lightning's first rank is no part of a job until it starts the others.
  const std::string group = choice_.scope == CacheScope::user  ? "user"
                            : choice_.scope == CacheScope::job ? job_name()
                                                               : "";
  const std::scoped_lock guard(per_process<Caches>().lock);
  try {
    if (!shared_ || shared_->group != group) join(group);
    if (!shared_) return nullptr;
    files_ = files;
    for (const CacheKeeper* keeper : shared_->keepers) {
      if (keeper->account_) shared_->memory->note_files(*keeper->account_, keeper->files_);
    }
    shared_->memory->retire_if_worn_out();
    if (shared_->memory->is_retired()) {
      for (CacheKeeper* keeper : shared_->keepers) keeper->close_account();
      shared_->open();
    }
    if (!account_) {
      account_ = shared_->memory->open_account();
      opener_ = getpid();
    }
    shared_->memory->note_files(*account_, files);
    return std::make_shared<ImageCache>(
        shared_->memory, ImageCache::Terms{choice_.mode, files, *account_, choice_.index_folder});
  } catch (const std::exception& error) {
    if (!choice_.bytes && choice_.mode == CacheMode::automatic) return nullptr;
    throw std::runtime_error("a cache of " + std::to_string(capacity_for(memory_share())) +
                             " bytes cannot be mapped (" + error.what() +
                             "). Pass a smaller cache_bytes.");
  }
}

CacheKeeper::Usage CacheKeeper::usage() const {
  if (!shared_) return {0, capacity_for(memory_share()), earlier_hits_};
  const std::scoped_lock guard(per_process<Caches>().lock);
  const CacheMemory& memory = *shared_->memory;
  return {memory.map().used(), memory.map().budget(),
          earlier_hits_ + (account_ ? memory.hits(*account_) : 0),
          !shared_->group.empty() && !shared_->socket};
}

}  // namespace ringloader
