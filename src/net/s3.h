// S3's addresses and its XML.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ringloader::net {

/// Whether the bucket goes into the host's name or into the path.
enum class Addressing : std::uint8_t {
  automatic,  ///< The host's name on AWS, and the path at other endpoints.
  path,
  virtual_host,
};

/// By its name in AWS's settings, which may be empty. Throws std::invalid_argument.
Addressing addressing_named(const std::string& name);

struct S3Object {
  std::string bucket;
  std::string key;

  /// A key is taken as it stands: nothing in it is an escape or a query.
  explicit S3Object(std::string_view url);

  /// Why it cannot be fetched, or null.
  [[nodiscard]] const char* flaw() const;

  /// With no `endpoint` it is on AWS.
  [[nodiscard]] std::string http_url(std::string_view endpoint, const std::string& region,
                                     Addressing addressing) const;
};

bool is_region(std::string_view name);

/// The text of the first `<name>` element of an error's body, which may be cut short. Or nothing.
std::string xml_text(std::string_view xml, std::string_view name);

}  // namespace ringloader::net
