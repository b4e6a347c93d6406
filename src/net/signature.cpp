#include "net/signature.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/hex.hpp>
#include <ctime>

#include "net/url.h"

namespace ringloader::net {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

const unsigned char* bytes_of(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string sha256(const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(bytes_of(text), text.size(), reinterpret_cast<unsigned char*>(digest.data()));
  return boost::algorithm::hex_lower(digest);
}

std::string hmac(const std::string& key, const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text), text.size(),
       reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

std::string timestamp(std::chrono::system_clock::time_point now) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &parts))};
}

Pairs::value_type split_at(std::string_view text, std::string_view separator) {
  const std::size_t at = std::min(text.find(separator), text.size());
  return {std::string(text.substr(0, at)),
          std::string(text.substr(std::min(at + separator.size(), text.size())))};
}

std::string canonical_query(std::string query) {
  Pairs pairs;
  while (!query.empty()) {
    auto [first, rest] = split_at(query, "&");
    pairs.push_back(split_at(first, "="));
    query = std::move(rest);
  }
  std::ranges::sort(pairs);
  for (const auto& [name, value] : pairs) {
    query.append(query.empty() ? "" : "&").append(name).append("=").append(value);
  }
  return query;
}

/// Without the scheme's usual port, as botocore signs it.
std::string host_of(const std::string& url) {
  const std::string host = split_at(origin_of(url), "://").second;
  const std::string_view usual = is_https(url) ? ":443" : ":80";
  return host.ends_with(usual) ? host.substr(0, host.size() - usual.size()) : host;
}

}  // namespace

std::vector<std::string> signed_headers(Unsigned request, const Signer& signer,
                                        std::chrono::system_clock::time_point now) {
  const Credentials& keys = signer.credentials;
  const std::string time = timestamp(now);
  const std::string no_body = sha256("");
  std::vector<std::string> lines = std::move(request.headers);
  lines.insert(lines.end(), {"Host: " + host_of(request.url), "x-amz-date: " + time,
                             "x-amz-content-sha256: " + no_body});
  if (!keys.token.empty()) lines.push_back("x-amz-security-token: " + keys.token);

  Pairs headers;
  for (const std::string& line : lines) {
    const auto [name, value] = split_at(line, ": ");
    headers.emplace_back(lower_case(name), value);
  }
  std::ranges::sort(headers);
  const auto [address, query] = split_at(split_at(request.url, "://").second, "?");
  std::string canonical = std::string(request.method) + "\n/" + split_at(address, "/").second +
                          "\n" + canonical_query(query) + "\n";
  std::string names;
  for (const auto& [name, value] : headers) {
    canonical.append(name).append(":").append(value).append("\n");
    names.append(names.empty() ? "" : ";").append(name);
  }
  canonical += "\n" + names + "\n" + no_body;

  std::string key = "AWS4" + keys.secret_key;
  std::string scope;
  for (const std::string& part :
       std::array<std::string, 4>{time.substr(0, 8), signer.region, "s3", "aws4_request"}) {
    key = hmac(key, part);
    scope.append(scope.empty() ? "" : "/").append(part);
  }
  const std::string text = "AWS4-HMAC-SHA256\n" + time + "\n" + scope + "\n" + sha256(canonical);
  lines.push_back("Authorization: AWS4-HMAC-SHA256 Credential=" + keys.access_key + "/" + scope +
                  ", SignedHeaders=" + names +
                  ", Signature=" + boost::algorithm::hex_lower(hmac(key, text)));
  return lines;
}

}  // namespace ringloader::net
