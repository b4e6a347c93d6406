// Remote files on a local disk, within a bound. Any threads and processes may share a folder, and
// any may be killed at any time. docs/remote-files.md gives the format.
//
// A run trusts a file that the server has sent or confirmed since the run began, which is kept as
// the file's time. Only older files are evicted: under shuffling each file is as likely to come
// next as any other, so a full cache does best to keep what it has.
#pragma once

#include <filesystem>

#include "net/request.h"

namespace ringloader::net {

class DiskCache {
 public:
  /// `began` is in nanoseconds since 1970. Throws std::invalid_argument if the folder is unusable.
  DiskCache(const std::filesystem::path& folder, std::uint64_t capacity, std::int64_t began);

  struct Key {
    std::string label;  ///< It is stored.
    std::string whole;  ///< It may hold secrets, and is only hashed.
  };
  struct Hit {
    Response response;
    bool is_confirmed = false;
  };

  /// Empty if there is no such file, it is damaged, or its size is not admitted.
  [[nodiscard]] std::optional<Hit> find(const Key& key,
                                        const std::function<bool(std::size_t)>& admit) const;

  // These do nothing if the disk fails them.
  void confirm(const Key& key) const noexcept;
  void store(const Key& key, const Response& response) const noexcept;

 private:
  class Ledger;
  [[nodiscard]] std::filesystem::path path_of(const Key& key) const;
  void write(const Key& key, const Response& response) const;
  void sweep(Ledger& ledger, std::uint64_t needed) const;

  std::filesystem::path root_;
  std::uint64_t capacity_;
  std::int64_t began_;
};

}  // namespace ringloader::net
