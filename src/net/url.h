// URLs as text.
#pragma once

#include <string>
#include <string_view>

namespace ringloader::net {

/// Whether it begins with http://, https:// or s3://, in any case.
bool is_url(std::string_view location);
bool is_s3(std::string_view location);
bool is_https(std::string_view location);

/// Fit for an error message: without a password, or a value in its query that may be a secret.
std::string redacted(std::string_view location);

/// The scheme, host and port that libcurl would connect to, in lower case.
std::string origin_of(std::string_view url);

/// Users write spaces and accents as they are. This escapes them, and keeps the escapes that it
/// has.
std::string as_sent(std::string_view url);

/// As SigV4 wants it: all but letters, digits, `-._~` and the bytes in `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept = {});

/// As in a form, where a plus is a space.
std::string percent_decoded(std::string text);

/// Of libcurl, and of what that is built on.
std::string network_versions();

std::string lower_case(std::string_view text);

}  // namespace ringloader::net
