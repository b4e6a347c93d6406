// One loader's share in a cache, from epoch to epoch.
//
// All loaders within a scope that ask for the same size have one cache between them. It is made for
// the first epoch of any, and freed with the last. Each keeper is for one thread at a time.
#pragma once

#include <sys/types.h>

#include "cache/image_cache.h"

namespace ringloader {

/// Whose loaders on this machine share a cache.
enum class CacheScope : std::uint8_t { process, job, user };

class CacheKeeper {
 public:
  struct Choice {
    CacheMode mode{};
    /// By default, a tenth of the memory that is available when the cache is made. Each rank of a
    /// job brings its part of that when it joins.
    std::optional<std::size_t> bytes = {};
    CacheScope scope = CacheScope::job;
    std::string index_folder = {};  ///< It exists, or this is empty.
  };
  explicit CacheKeeper(Choice choice) : choice_(std::move(choice)) {}
  ~CacheKeeper();
  CacheKeeper(const CacheKeeper&) = delete;
  CacheKeeper& operator=(const CacheKeeper&) = delete;

  /// Null if there is no room for one. If the user has chosen a mode or a size and it cannot be
  /// mapped, that throws std::runtime_error.
  std::shared_ptr<ImageCache> for_epoch(std::size_t files);

  struct Usage {
    std::size_t bytes = 0;  ///< For all loaders that share the cache.
    std::size_t capacity = 0;
    std::size_t hits = 0;     ///< Of this loader.
    bool is_cut_off = false;  ///< From the other processes of its scope.
  };
  /// Before the first epoch, the capacity is what it would be now.
  [[nodiscard]] Usage usage() const;

  struct Shared;

 private:
  [[nodiscard]] std::size_t capacity_for(std::size_t available) const;
  void join(const std::string& group);
  void leave();
  void close_account();

  Choice choice_;
  std::shared_ptr<Shared> shared_;
  std::optional<std::size_t> account_;  ///< In the memory that `shared_` has now.
  std::size_t earlier_hits_ = 0;
  std::size_t files_ = 0;
  pid_t opener_ = 0;  ///< Of the account, which a forked child leaves open.
};

}  // namespace ringloader
