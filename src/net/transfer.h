// An exchange as a libcurl handle.
#pragma once

#include <curl/curl.h>

#include <array>
#include <map>

#include "net/loop.h"

namespace ringloader::net {

class Transfer {
 public:
  explicit Transfer(Exchange exchange);
  ~Transfer();
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  /// Sets the handle up. If that fails, `finish` takes the code.
  CURLcode prepare();
  [[nodiscard]] CURL* handle() const { return handle_; }

  Outcome finish(CURLcode code);

 private:
  bool take(std::string_view bytes);
  void take_header(std::string_view line);
  [[nodiscard]] Outcome::Fault fault_of(CURLcode code) const;

  template <typename T>
  [[nodiscard]] T info(CURLINFO what) const {
    T value{};
    curl_easy_getinfo(handle_, what, &value);
    return value;
  }

  Exchange exchange_;
  Outcome outcome_;
  CURL* handle_ = curl_easy_init();
  curl_slist* headers_ = nullptr;
  std::array<char, CURL_ERROR_SIZE> error_{};
  Clock::time_point start_ = Clock::now();

  std::map<std::string, std::string> fields_;  ///< Of the head, by names in lower case.
  std::uint8_t* body_ = nullptr;               ///< Null until the size is known.
  std::size_t filled_ = 0;
  std::string unsized_;  ///< A body that came without its length.
  bool is_stopped_ = false;
  bool has_whole_head_ = false;  ///< libcurl takes a response that ends in its head for empty.
};

}  // namespace ringloader::net
