#include "net/storage.h"

#include <algorithm>
#include <stdexcept>

#include "net/fetch.h"
#include "net/s3.h"
#include "net/url.h"

namespace ringloader::net {
namespace {

void require(bool holds, const std::string& message) {
  if (!holds) throw std::invalid_argument(message);
}

bool is_one_line(const std::string& text) {
  return text.find_first_of(std::string_view("\r\n\0", 3)) == std::string::npos;
}

Settings checked(Settings settings) {
  const std::string& endpoint = settings.endpoint;
  require(endpoint.empty() || (is_url(endpoint) && !is_s3(endpoint)),
          "endpoint_url should begin with http:// or https://");
  require(endpoint.find_first_of("@?#") == std::string::npos,
          "endpoint_url should have no user or query");
  if (settings.region.empty()) settings.region = "us-east-1";
  require(is_region(settings.region),
          "region should be one such as eu-west-1, but is '" + settings.region + "'");
  require(std::ranges::all_of(settings.headers, is_one_line), "headers should hold no line break");
  require(settings.timeout > 0, "timeout should be above 0");
  require(settings.deadline > 0, "deadline should be above 0");
  require(settings.retries >= 0, "retries should be 0 or more");
  require(settings.max_bytes > 0, "max_bytes should be above 0");
  return settings;
}

Authorities authorities_of(const Settings& settings) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(settings.ca_bundle, unreadable))
    return {"", settings.ca_bundle};
  if (settings.ca_bundle.empty()) return {std::nullopt, settings.ca_folder};
  return {settings.ca_bundle, settings.ca_folder};
}

}  // namespace

Storage::Storage(Settings settings)
    : settings_(checked(std::move(settings))), authorities_(authorities_of(settings_)) {
  if (!settings_.cache_dir.empty()) {
    cache_.emplace(settings_.cache_dir, settings_.cache_bytes, settings_.began);
  }
}

void Storage::fetch(Request request, std::shared_ptr<Receiver> receiver) {
  std::make_shared<Fetch>(shared_from_this(), std::move(request), std::move(receiver))->start();
}

void Storage::set_credentials(Credentials credentials) {
  require(is_one_line(credentials.access_key) && is_one_line(credentials.token),
          "the AWS credentials hold a line break");
  std::unique_lock guard(lock_);
  const bool are_new = credentials != credentials_;
  credentials_ = std::move(credentials);
  const auto waiting = std::exchange(waiting_, {});
  guard.unlock();
  for (const auto& resume : waiting) resume(are_new);
}

bool Storage::has_stale_credentials() {
  const std::scoped_lock guard(lock_);
  return !waiting_.empty();
}

void Storage::await_credentials(const Credentials& stale, std::function<void(bool)> resume) {
  std::unique_lock guard(lock_);
  if (stale == credentials_) {
    waiting_.push_back(std::move(resume));
  } else {
    guard.unlock();
    resume(true);
  }
}

void Storage::release_waiting() {
  std::unique_lock guard(lock_);
  const auto waiting = std::exchange(waiting_, {});
  guard.unlock();
  for (const auto& resume : waiting) resume(true);
}

Signer Storage::signer_for(const std::string& bucket) {
  const std::scoped_lock guard(lock_);
  const auto known = regions_.find(bucket);
  return {credentials_, known == regions_.end() ? settings_.region : known->second};
}

void Storage::note_region(const std::string& bucket, const std::string& region) {
  const std::scoped_lock guard(lock_);
  std::string& known = regions_.try_emplace(bucket, settings_.region).first->second;
  if (is_region(region)) known = region;
}

bool Storage::has_noted_region(const std::string& bucket) {
  const std::scoped_lock guard(lock_);
  return regions_.contains(bucket);
}

}  // namespace ringloader::net
