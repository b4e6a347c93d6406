#include "net/s3.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <stdexcept>

#include "net/url.h"

namespace ringloader::net {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kHostLetters = "abcdefghijklmnopqrstuvwxyz0123456789-";

/// What "&name;" stands for, or 0. Only ASCII is ever escaped.
char entity(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, char>, 5> kNamed{
      {{"amp", '&'}, {"lt", '<'}, {"gt", '>'}, {"quot", '"'}, {"apos", '\''}}};
  for (const auto& [known, letter] : kNamed) {
    if (name == known) return letter;
  }
  if (!name.starts_with('#')) return 0;
  const bool is_hex = name.starts_with("#x");
  signed char code = 0;
  std::from_chars(name.data() + (is_hex ? 2 : 1), name.data() + name.size(), code,
                  is_hex ? 16 : 10);
  return static_cast<char>(code);
}

}  // namespace

S3Object::S3Object(std::string_view url) {
  url.remove_prefix(std::string_view("s3://").size());
  const std::size_t slash = url.find('/');
  bucket = url.substr(0, slash);
  key = slash == kNowhere ? "" : url.substr(slash + 1);
}

const char* S3Object::flaw() const {
  if (bucket.empty() || percent_encoded(bucket) != bucket)
    return "this is not the name of a bucket";
  // libcurl would resolve them, and so fetch another object.
  const std::string path = "/" + bucket + "/" + key + "/";
  const bool has_dots = path.find("/./") != kNowhere || path.find("/../") != kNowhere;
  return has_dots ? "a key with . or .. between its slashes cannot be fetched" : nullptr;
}

std::string S3Object::http_url(std::string_view endpoint, const std::string& region,
                               Addressing addressing) const {
  while (endpoint.ends_with('/')) endpoint.remove_suffix(1);
  std::string url(endpoint);
  if (endpoint.empty()) {
    url = "https://s3." + region +
          (region.starts_with("cn-") ? ".amazonaws.com.cn" : ".amazonaws.com");
  }
  const std::size_t host = url.find("://") + 3;
  const bool is_address =
      url[host] == '[' || url.find_first_not_of("0123456789.:", host) >= url.find('/', host);
  // A certificate covers one label before its own name, so not a bucket with dots.
  const bool is_label = bucket.find_first_not_of(kHostLetters) == kNowhere;
  const bool is_wanted = addressing == Addressing::virtual_host ||
                         (addressing == Addressing::automatic && endpoint.empty());
  if (is_wanted && is_label && !is_address) {
    url.insert(host, bucket + ".");
  } else {
    url += "/" + bucket;
  }
  return url + "/" + percent_encoded(key, "/");
}

Addressing addressing_named(const std::string& name) {
  if (name == "path") return Addressing::path;
  if (name == "virtual") return Addressing::virtual_host;
  if (name.empty() || name == "auto") return Addressing::automatic;
  throw std::invalid_argument("addressing_style should be auto, path or virtual, but is '" + name +
                              "'");
}

bool is_region(std::string_view name) {
  return !name.empty() && name.size() < 64 && percent_encoded(name) == name &&
         name.find('.') == kNowhere;
}

std::vector<std::string_view> xml_elements(std::string_view xml, const std::string& name) {
  const std::string open = "<" + name + ">";
  const std::string close = "</" + name + ">";
  std::vector<std::string_view> found;
  for (std::size_t start = 0; (start = xml.find(open)) != kNowhere;) {
    xml.remove_prefix(start + open.size());
    const std::size_t end = xml.find(close);
    if (end == kNowhere) break;
    found.push_back(xml.substr(0, end));
  }
  return found;
}

std::string xml_text(std::string_view xml, const std::string& name) {
  const std::vector<std::string_view> found = xml_elements(xml, name);
  std::string text;
  for (std::string_view rest = found.empty() ? "" : found[0]; !rest.empty();) {
    const std::size_t end = rest[0] == '&' ? rest.substr(0, 8).find(';') : kNowhere;
    const char letter = end == kNowhere ? '\0' : entity(rest.substr(1, end - 1));
    text += letter != 0 ? letter : rest[0];
    rest.remove_prefix(letter != 0 ? end + 1 : 1);
  }
  return text;
}

}  // namespace ringloader::net
