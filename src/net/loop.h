// One thread that runs all of a process's HTTP exchanges, on libcurl's multi interface and epoll.
// Connections stay open between exchanges. Any thread may call it.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/buffer.h"

namespace ringloader::net {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// Whom to trust for HTTPS.
struct Authorities {
  std::optional<std::string> file;  ///< Missing for the system's, and empty for none.
  std::string folder;
};

/// One GET or HEAD. Redirects are not followed.
struct Exchange {
  std::string url;
  std::vector<std::string> headers;
  bool is_head = false;
  Authorities authorities;
  Seconds timeout{};  ///< To connect, and of silence.
  Seconds time_left{};

  /// Whether a successful body may have, or grow to, this size.
  std::function<bool(std::uint64_t)> admit;
  std::function<bool()> is_cancelled;
};

struct Outcome {
  enum class Fault : std::uint8_t {
    none,
    unreachable,  ///< No connection was made.
    broken,       ///< It was reset, or the body is short.
    timed_out,
    stopped,  ///< By `admit` or `is_cancelled`.
    lasting,  ///< Another try would end alike.
  };
  Fault fault = Fault::none;
  std::string cause;

  long status = 0;
  Buffer body;       ///< Of a success.
  std::string text;  ///< The start of any other.
  std::string etag, last_modified, content_range, bucket_region, redirect;
  Seconds retry_after{};
  Seconds quota_renews_in{};  ///< From a RateLimit header.
  Seconds taken{};
};

/// Both functions run on the loop's thread, and must not block or throw. `prepare` runs after the
/// delay. Throws if the thread cannot start.
void exchange(Seconds delay, std::function<Exchange()> prepare,
              std::function<void(Outcome)> finish);

}  // namespace ringloader::net
