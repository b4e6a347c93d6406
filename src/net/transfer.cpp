#include "net/transfer.h"

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cmath>
#include <cstring>

#include "net/url.h"

namespace ringloader::net {
namespace {

constexpr std::size_t kLongestErrorText = 16 << 10;

long milliseconds(Seconds time) { return std::lround(std::clamp(1e3 * time.count(), 1.0, 2e9)); }

const char* text_or_null(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

}  // namespace

Transfer::Transfer(Exchange exchange) : exchange_(std::move(exchange)) {}

Transfer::~Transfer() {
  curl_easy_cleanup(handle_);
  curl_slist_free_all(headers_);
}

CURLcode Transfer::prepare() {
  if (exchange_.is_cancelled()) {
    is_stopped_ = true;
    return CURLE_ABORTED_BY_CALLBACK;
  }
  if (exchange_.url.find('\0') != std::string::npos) return CURLE_URL_MALFORMAT;
  CURLcode code = handle_ != nullptr ? CURLE_OK : CURLE_OUT_OF_MEMORY;
  const auto set = [&](CURLoption option, auto value) {
    if (code == CURLE_OK) code = curl_easy_setopt(handle_, option, value);
  };
  for (const std::string& line : exchange_.headers) {
    curl_slist* const longer = curl_slist_append(headers_, line.c_str());
    if (longer == nullptr) return CURLE_OUT_OF_MEMORY;
    headers_ = longer;
  }
  const curl_write_callback write = [](char* data, std::size_t, std::size_t size, void* self) {
    try {
      return static_cast<Transfer*>(self)->take({data, size}) ? size : 0;
    } catch (const std::bad_alloc&) {
      return std::size_t{0};
    }
  };
  const curl_write_callback head = [](char* data, std::size_t, std::size_t size, void* self) {
    try {
      static_cast<Transfer*>(self)->take_header({data, size});
      return size;
    } catch (const std::bad_alloc&) {
      return std::size_t{0};
    }
  };
  set(CURLOPT_URL, exchange_.url.c_str());
  set(CURLOPT_HTTPHEADER, headers_);
#if LIBCURL_VERSION_NUM >= 0x075500
  set(CURLOPT_PROTOCOLS_STR, "http,https");
#else
  set(CURLOPT_PROTOCOLS, long{CURLPROTO_HTTP | CURLPROTO_HTTPS});
#endif
  set(CURLOPT_NOBODY, long{exchange_.is_head});
  // HTTP/2 would squeeze all exchanges through one connection.
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_USERAGENT, "ringloader");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_BUFFERSIZE, 256L << 10);
  set(CURLOPT_ERRORBUFFER, error_.data());
  set(CURLOPT_WRITEFUNCTION, write);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_HEADERFUNCTION, head);
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_TIMEOUT_MS, milliseconds(exchange_.time_left));
  set(CURLOPT_CONNECTTIMEOUT_MS, milliseconds(exchange_.timeout));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, std::min((milliseconds(exchange_.timeout) + 999) / 1000, 60000L));
  const Authorities& trusted = exchange_.authorities;
  if (trusted.file) set(CURLOPT_CAINFO, text_or_null(*trusted.file));
  const bool has_bundle = trusted.file || curl_version_info(CURLVERSION_NOW)->cainfo != nullptr;
  if (!has_bundle && trusted.folder.empty()) return code;
  // With a folder, even one that was built in, libcurl parses the bundle for each connection.
  const CURLcode with_folder =
      curl_easy_setopt(handle_, CURLOPT_CAPATH, text_or_null(trusted.folder));
  return code == CURLE_OK && !trusted.folder.empty() ? with_folder : code;
}

void Transfer::take_header(std::string_view line) {
  if (line.starts_with("HTTP/")) {  // Any earlier head was a proxy's, or an interim one.
    fields_.clear();
    has_whole_head_ = false;
  }
  has_whole_head_ |= line == "\r\n" || line == "\n";
  const std::size_t colon = line.find(':');
  if (has_whole_head_ || colon == std::string_view::npos) return;
  fields_.emplace(lower_case(line.substr(0, colon)),
                  boost::algorithm::trim_copy(std::string(line.substr(colon + 1))));
}

bool Transfer::take(std::string_view bytes) {
  if (body_ == nullptr) {
    if (const long status = info<long>(CURLINFO_RESPONSE_CODE); status / 100 != 2) {
      outcome_.text += bytes;
      return outcome_.text.size() < kLongestErrorText;
    }
    const auto length = info<curl_off_t>(CURLINFO_CONTENT_LENGTH_DOWNLOAD_T);
    is_stopped_ = !exchange_.admit(length >= 0 ? length : unsized_.size() + bytes.size());
    if (is_stopped_) return false;
    if (length >= 0) body_ = outcome_.body.reset(length);
  }
  if (body_ == nullptr) {
    unsized_ += bytes;
  } else {
    if (bytes.size() > outcome_.body.bytes().size() - filled_) return false;
    std::memcpy(body_ + filled_, bytes.data(), bytes.size());
    filled_ += bytes.size();
  }
  is_stopped_ = exchange_.is_cancelled();
  return !is_stopped_;
}

Outcome::Fault Transfer::fault_of(CURLcode code) const {
  using enum Outcome::Fault;
  if (is_stopped_) return stopped;
  if (outcome_.text.size() >= kLongestErrorText) return none;
  switch (code) {
    case CURLE_OK:
      return has_whole_head_ && filled_ == outcome_.body.bytes().size() ? none : broken;
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_UNSUPPORTED_PROTOCOL:  // Also for a status line that is cut short.
      return has_whole_head_ ? lasting : broken;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
      return unreachable;
    case CURLE_OPERATION_TIMEDOUT:
      return info<long>(CURLINFO_REQUEST_SIZE) == 0 ? unreachable : timed_out;
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_FAIL_REWIND:
      return broken;
    default:
      return lasting;
  }
}

Outcome Transfer::finish(CURLcode code) {
  outcome_.fault = fault_of(code);
  outcome_.taken = Clock::now() - start_;
  if (outcome_.fault != Outcome::Fault::none) {
    outcome_.cause = error_[0] != '\0' ? error_.data() : curl_easy_strerror(code);
    if (code == CURLE_OK) outcome_.cause = "the response is cut short";
    if (code == CURLE_WRITE_ERROR) outcome_.cause = "there is no memory for the response";
    return std::move(outcome_);
  }
  if (body_ == nullptr) std::ranges::copy(unsized_, outcome_.body.reset(unsized_.size()));
  outcome_.status = info<long>(CURLINFO_RESPONSE_CODE);
  outcome_.bucket_region = fields_["x-amz-bucket-region"];
  outcome_.etag = fields_["etag"];
  outcome_.last_modified = fields_["last-modified"];
  outcome_.content_range = fields_["content-range"];
  if (outcome_.status / 100 != 2) {
    const char* const redirect = info<const char*>(CURLINFO_REDIRECT_URL);
    outcome_.redirect = redirect != nullptr ? redirect : "";
    outcome_.retry_after = Seconds(info<curl_off_t>(CURLINFO_RETRY_AFTER));
    const std::string limit = boost::algorithm::erase_all_copy(fields_["ratelimit"], " ");
    if (const std::size_t at = limit.find(";t="); at != std::string::npos) {  // "api";r=0;t=55
      outcome_.quota_renews_in = Seconds(std::strtol(&limit[at + 3], nullptr, 10));
    }
  }
  return std::move(outcome_);
}

}  // namespace ringloader::net
