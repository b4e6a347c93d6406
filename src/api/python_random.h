// Seeds generators as Python's `random` does.
#pragma once

#include <string>

#include "augment/twister.h"

namespace ringloader::detail {

Twister seeded_as_python(std::uint64_t seed);
Twister seeded_as_python(const std::string& text);  ///< It does not begin with a null.

}  // namespace ringloader::detail
