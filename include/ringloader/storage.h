// How files behind http(s) and s3 URLs are reached. docs/remote-files.md describes the settings.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

namespace ringloader {

struct AwsCredentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token = {};
};

struct Storage {
  /// Each of these three comes from AWS's environment variables if it is empty.
  std::string endpoint_url = {};
  std::string region = {};
  /// Called on the thread that lists or iterates: once a second, and when S3 calls them stale.
  std::function<AwsCredentials()> credentials = {};
  bool anonymous = false;

  std::map<std::string, std::string> headers = {};  ///< For http(s) URLs.
  std::filesystem::path ca_bundle = {};

  double timeout = 15;    ///< Seconds to connect, and of silence.
  double deadline = 120;  ///< Seconds for a file, with all its retries.
  int retries = 12;
  std::size_t max_bytes = std::size_t{256} << 20;     ///< Of one file.
  std::size_t buffer_bytes = std::size_t{256} << 20;  ///< Of the files that are fetched ahead.

  std::filesystem::path cache_dir = {};
  std::uint64_t cache_bytes = std::uint64_t{16} << 30;

  /// Called now and then during a listing, with the classes done, their number and the files found.
  std::function<void(std::size_t, std::size_t, std::size_t)> on_progress = {};

  std::string addressing_style = {};  ///< "auto", "path" or "virtual", as in AWS's settings.
  bool requester_pays = false;
};

}  // namespace ringloader
