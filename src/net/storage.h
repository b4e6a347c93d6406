// How remote files are reached. Thread-safe. A forked child has to make its own.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "net/disk_cache.h"
#include "net/loop.h"
#include "net/request.h"
#include "net/s3.h"
#include "net/signature.h"

namespace ringloader::net {

/// docs/remote-files.md describes them.
struct Settings {
  std::string endpoint;
  std::string region;
  std::string ca_bundle;
  std::vector<std::string> headers;
  double timeout = 0;
  double deadline = 0;
  int retries = 0;
  std::size_t max_bytes = 0;
  std::size_t buffer_bytes = 0;
  std::string cache_dir;
  std::uint64_t cache_bytes = 0;
  std::int64_t began = 0;      ///< See DiskCache.
  std::string ca_folder = {};  ///< SSL_CERT_DIR, trusted beside the bundle or the system's.
  Addressing addressing = Addressing::automatic;
  bool requester_pays = false;
};

class Storage : public std::enable_shared_from_this<Storage> {
 public:
  /// Throws std::invalid_argument, which names the setting.
  explicit Storage(Settings settings);

  [[nodiscard]] const Settings& settings() const { return settings_; }

  /// Never blocks. Throws if no thread can start, and the receiver then hears nothing.
  void fetch(Request request, std::shared_ptr<Receiver> receiver);

  /// The host may have to run Python to get them, so the storage never asks. When S3 calls them
  /// stale, requests wait for the next `set_credentials`, and fail if that brings the same again.
  void set_credentials(Credentials credentials);
  [[nodiscard]] bool has_stale_credentials();

  /// How many requests in flight have served well, for the next queue to begin with.
  std::atomic<std::size_t> in_flight_limit = 0;

 private:
  friend class Fetch;

  Signer signer_for(const std::string& bucket);
  /// If it is no region, this notes only that the bucket has been asked.
  void note_region(const std::string& bucket, const std::string& region);
  bool has_noted_region(const std::string& bucket);
  /// `resume` learns whether there are other credentials now.
  void await_credentials(const Credentials& stale, std::function<void(bool)> resume);
  /// For a receiver that has lost interest, when no host may be left to bring any.
  void release_waiting();
  friend class Downloads;

  const Settings settings_;
  const Authorities authorities_;
  std::optional<DiskCache> cache_;

  std::mutex lock_;
  Credentials credentials_;
  std::map<std::string, std::string> regions_;
  std::vector<std::function<void(bool)>> waiting_;
};

}  // namespace ringloader::net
