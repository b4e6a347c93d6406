// A public Storage as one process uses it. Not thread-safe.
#pragma once

#include <chrono>

#include "net/storage.h"
#include "ringloader/storage.h"

namespace ringloader::detail {

class Connection {
 public:
  /// `began` is when the dataset was made. Throws std::invalid_argument for a bad setting.
  Connection(const Storage& options, std::chrono::system_clock::time_point began);

  /// Keeps the credentials fresh. Call it before requests to S3, and while waiting for them.
  void attend();

  const std::shared_ptr<net::Storage> storage;

 private:
  std::function<AwsCredentials()> credentials_;
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace ringloader::detail
