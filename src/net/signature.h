// AWS's Signature Version 4, for S3. libcurl's own is wrong for some queries in several releases.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace ringloader::net {

struct Credentials {
  std::string access_key;  ///< Empty for none.
  std::string secret_key;
  std::string token;
  bool operator==(const Credentials&) const = default;
};

struct Signer {
  Credentials credentials;
  std::string region;
};

struct Unsigned {
  const char* method;
  std::string url;                   ///< With its path and query encoded as they will be sent.
  std::vector<std::string> headers;  ///< Lines such as "x-amz-request-payer: requester".
};

/// The header lines of a request without a body: its own, its host, and those that sign it.
std::vector<std::string> signed_headers(Unsigned request, const Signer& signer,
                                        std::chrono::system_clock::time_point now);

}  // namespace ringloader::net
