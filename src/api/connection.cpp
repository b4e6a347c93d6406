#include "api/connection.h"

#include <cstdlib>
#include <stdexcept>

namespace ringloader::detail {
namespace {

std::string or_from_environment(std::string value, std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    const char* const found = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    if (value.empty() && found != nullptr) value = found;
  }
  return value;
}

AwsCredentials from_environment() {
  AwsCredentials found{or_from_environment("", {"AWS_ACCESS_KEY_ID"}),
                       or_from_environment("", {"AWS_SECRET_ACCESS_KEY"}),
                       or_from_environment("", {"AWS_SESSION_TOKEN"})};
  if (found.access_key.empty() || found.secret_key.empty()) {
    throw std::invalid_argument(
        "there are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the "
        "storage's `credentials` or `anonymous`.");
  }
  return found;
}

net::Settings settings_of(const Storage& options, std::chrono::system_clock::time_point began) {
  std::vector<std::string> headers;
  for (const auto& [name, value] : options.headers) {
    headers.emplace_back(name).append(": ").append(value);
  }
  return {or_from_environment(options.endpoint_url, {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}),
          or_from_environment(options.region, {"AWS_REGION", "AWS_DEFAULT_REGION"}),
          or_from_environment(options.ca_bundle, {"SSL_CERT_FILE"}),
          std::move(headers),
          options.timeout,
          options.deadline,
          options.retries,
          options.max_bytes,
          options.buffer_bytes,
          options.cache_dir,
          options.cache_bytes,
          std::chrono::nanoseconds(began.time_since_epoch()).count(),
          options.ca_bundle.empty() ? or_from_environment("", {"SSL_CERT_DIR"}) : "",
          net::addressing_named(options.addressing_style),
          options.requester_pays};
}

}  // namespace

Connection::Connection(const Storage& options, std::chrono::system_clock::time_point began)
    : storage(std::make_shared<net::Storage>(settings_of(options, began))) {
  if (!options.anonymous)
    credentials_ = options.credentials ? options.credentials : from_environment;
}

void Connection::attend() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_ && !storage->has_stale_credentials()) return;
  const AwsCredentials found = credentials_ ? credentials_() : AwsCredentials();
  storage->set_credentials({found.access_key, found.secret_key, found.session_token});
  next_look_ = now + std::chrono::seconds(1);
}

}  // namespace ringloader::detail
