// What is asked of a storage, and what comes back.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "io/buffer.h"

namespace ringloader::net {

struct Request {
  std::string url;            ///< http(s) or s3.
  std::uint64_t offset = 0;   ///< Of a part.
  std::uint64_t length = 0;   ///< 0 for the whole file.
  std::string query = {};     ///< For an S3 bucket, encoded. It is never cached.
  std::string redirect = {};  ///< Where another part of the file came from. It may have expired.
};

struct Problem {
  enum class Kind : std::uint8_t { missing, forbidden, unreachable, timed_out, other };
  Kind kind = Kind::other;
  std::string cause;  ///< Without the URL or a full stop, and never with a credential.
};

struct Response {
  Buffer body;
  std::optional<Problem> problem;
  std::uint64_t total = 0;  ///< The size of the whole file. It all comes if ranges are ignored.
  std::string validator;    ///< A header line that asks whether it has changed, or nothing.
  std::string redirect;     ///< Where it came from, if not from its own URL. It may hold a secret.
  bool was_throttled = false;
  bool is_deferred = false;  ///< It was not admitted, and there is no body or problem.
  double seconds = 0;        ///< Of the last try. 0 if the network was not used.
};

/// Called on the storage's threads, so none of it may block.
class Receiver {
 public:
  Receiver() = default;
  virtual ~Receiver() = default;
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;

  /// Whether a body of this size may be held now.
  virtual bool admit(std::size_t bytes) = 0;
  /// Exactly once for each fetch.
  virtual void receive(Response response) = 0;

  std::atomic<bool> has_lost_interest = false;
};

}  // namespace ringloader::net
