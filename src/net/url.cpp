#include "net/url.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

namespace ringloader::net {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool begins_with(std::string_view text, std::string_view start) {
  return lower_case(text.substr(0, start.size())) == start;
}

bool may_be_secret(std::string_view name) {
  constexpr std::array kHints{"sig",    "token", "cred", "key",  "secret",  "pass",  "auth",
                              "policy", "jwt",   "mac",  "code", "session", "ticket"};
  const std::string lower = lower_case(name);
  return std::ranges::any_of(kHints, [&](auto hint) { return lower.find(hint) != kNowhere; });
}

struct Parts {
  std::string_view scheme;  ///< With its "://".
  std::string_view host;    ///< With its port, and without a user.
  std::string_view rest;
};

/// For messages, which also have to quote what libcurl refuses to parse.
Parts split(std::string_view url) {
  const std::size_t start = url.find("://") == kNowhere ? 0 : url.find("://") + 3;
  const auto end_after = [&](std::size_t at) {
    return std::min(url.find_first_of("/?#", at), url.size());
  };
  std::size_t end = end_after(start);
  // What looks like a port and is none may be a password with a slash, as AWS's secrets have.
  if (const std::size_t sign = url.find('@', start); sign != kNowhere && sign > end) {
    const std::string_view first = url.substr(start, end - start);
    const std::size_t colon = first.ends_with(']') ? kNowhere : first.rfind(':');
    const bool is_port =
        !is_s3(url) && first.find_first_not_of("0123456789", colon + 1) == kNowhere;
    if (colon != kNowhere && !is_port) end = end_after(sign);
  }
  const std::string_view authority = url.substr(start, end - start);
  return {url.substr(0, start), authority.substr(authority.rfind('@') + 1), url.substr(end)};
}

using CurlText = std::unique_ptr<char, decltype([](char* text) { curl_free(text); })>;

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  return curl_url_get(url, part, &text, 0) == CURLUE_OK ? CurlText(text).get() : "";
}

std::string escaped(std::string_view text) {
  if (text.empty()) return {};  // To libcurl, a length of 0 means a C string.
  const CurlText result(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())));
  if (!result) throw std::bad_alloc();
  return result.get();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c;
  return lower;
}

std::string network_versions() { return curl_version(); }

bool is_s3(std::string_view location) { return begins_with(location, "s3://"); }
bool is_https(std::string_view location) { return begins_with(location, "https://"); }

bool is_url(std::string_view location) {
  return is_s3(location) || is_https(location) || begins_with(location, "http://");
}

std::string redacted(std::string_view location) {
  if (!is_url(location)) return std::string(location);
  auto [scheme, host, rest] = split(location);
  std::string result = std::string(scheme).append(host);
  if (is_s3(location)) return result.append(rest);
  for (std::size_t end = 0; !rest.empty(); rest.remove_prefix(end)) {
    end = std::min(rest.find_first_of("?&#", 1), rest.size());
    const std::string_view piece = rest.substr(0, end);
    const std::size_t equals = piece.find('=');
    const bool hides =
        piece[0] != '/' && equals != kNowhere && may_be_secret(piece.substr(0, equals));
    result.append(hides ? std::string(piece.substr(0, equals + 1)) + "..." : std::string(piece));
  }
  return result;
}

std::string origin_of(std::string_view url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed) throw std::bad_alloc();
  if (curl_url_set(parsed.get(), CURLUPART_URL, as_sent(url).c_str(), CURLU_NON_SUPPORT_SCHEME) !=
      CURLUE_OK) {
    return "a malformed URL";
  }
  const std::string port = part_of(parsed.get(), CURLUPART_PORT);
  return lower_case(part_of(parsed.get(), CURLUPART_SCHEME) + "://" +
                    part_of(parsed.get(), CURLUPART_HOST) + (port.empty() ? "" : ":" + port));
}

std::string as_sent(std::string_view url) { return percent_encoded(url, ":/?#[]@!$&'()*+,;=%"); }

std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (std::size_t end = 0; (end = text.find_first_of(kept)) != kNowhere;
       text.remove_prefix(end + 1)) {
    encoded += escaped(text.substr(0, end)) + text[end];
  }
  return encoded + escaped(text);
}

std::string percent_decoded(std::string text) {
  std::ranges::replace(text, '+', ' ');
  int length = 0;
  const CurlText result(
      curl_easy_unescape(nullptr, text.c_str(), static_cast<int>(text.size()), &length));
  if (!result) throw std::bad_alloc();
  return {result.get(), static_cast<std::size_t>(length)};
}

}  // namespace ringloader::net
