#include "net/s3.h"

#include <pugixml.hpp>
#include <stdexcept>

#include "net/url.h"

namespace ringloader::net {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kHostLetters = "abcdefghijklmnopqrstuvwxyz0123456789-";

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

std::string xml_text(std::string_view xml, std::string_view name) {
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());  // After an error it holds what came before.
  return document.find_node([&](pugi::xml_node node) { return name == node.name(); }).child_value();
}

}  // namespace ringloader::net
