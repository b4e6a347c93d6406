#include "net/url.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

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

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c + ('a' - 'A')) : c;
  return lower;
}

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
  const Parts parts = split(url);
  return lower_case(parts.scheme) + lower_case(parts.host);
}

std::string percent_encoded(std::string_view text, std::string_view kept) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  constexpr std::string_view kUnreserved = "-._~";
  std::string encoded;
  for (const char c : text) {
    const bool is_plain =
        (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    if (is_plain || kUnreserved.find(c) != kNowhere || kept.find(c) != kNowhere) {
      encoded += c;
    } else {
      const auto byte = static_cast<std::uint8_t>(c);
      encoded += {'%', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    std::uint8_t byte = 0;
    const char* const digits = text.data() + at + 1;
    if (text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      at += 2;
    } else {
      decoded += text[at] == '+' ? ' ' : text[at];
    }
  }
  return decoded;
}

}  // namespace ringloader::net
