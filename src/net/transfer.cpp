#include "net/transfer.h"

#include <algorithm>
#include <cmath>
#include <cstring>

static_assert(LIBCURL_VERSION_NUM >= 0x075700,
              "libcurl signs all headers, as S3 demands of a session token, only since 7.87");

namespace ringloader::net {
namespace {

constexpr std::size_t kLongestErrorText = 16 << 10;

long milliseconds(Seconds time) { return std::lround(std::clamp(1e3 * time.count(), 1.0, 2e9)); }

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
    bool& is_whole = static_cast<Transfer*>(self)->has_whole_head_;
    const std::string_view line(data, size);
    is_whole = line == "\r\n" || line == "\n" || (is_whole && !line.starts_with("HTTP/"));
    return size;
  };
  set(CURLOPT_URL, exchange_.url.c_str());
  set(CURLOPT_HTTPHEADER, headers_);
  set(CURLOPT_PROTOCOLS_STR, "http,https");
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
  if (!exchange_.ca_bundle.empty()) {
    set(CURLOPT_CAINFO, exchange_.ca_bundle.c_str());
    curl_easy_setopt(handle_, CURLOPT_CAPATH, nullptr);  // Not every TLS library has one.
  }
  if (!exchange_.access_key.empty()) {
    set(CURLOPT_AWS_SIGV4, ("aws:amz:" + exchange_.region + ":s3").c_str());
    set(CURLOPT_USERNAME, exchange_.access_key.c_str());
    set(CURLOPT_PASSWORD, exchange_.secret_key.c_str());
  }
  return code;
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

std::string Transfer::header(const char* name) const {
  curl_header* found = nullptr;
  const bool has = curl_easy_header(handle_, name, 0, CURLH_HEADER, -1, &found) == CURLHE_OK;
  return has ? found->value : "";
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
  outcome_.etag = header("ETag");
  outcome_.last_modified = header("Last-Modified");
  outcome_.content_range = header("Content-Range");
  if (outcome_.status / 100 != 2) {
    const char* const redirect = info<const char*>(CURLINFO_REDIRECT_URL);
    outcome_.redirect = redirect != nullptr ? redirect : "";
    outcome_.bucket_region = header("x-amz-bucket-region");
    outcome_.retry_after = Seconds(info<curl_off_t>(CURLINFO_RETRY_AFTER));
  }
  return std::move(outcome_);
}

}  // namespace ringloader::net
