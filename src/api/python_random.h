// Seeds generators as Python's `random` does, and draws as it does.
#pragma once

#include <string>

#include "augment/twister.h"

namespace ringloader::detail {

Twister seeded_as_python(std::uint64_t seed);
Twister seeded_as_python(const std::string& text);  ///< It does not begin with a null.

/// `random.randrange(count)`
std::uint32_t below_as_python(Twister& twister, std::uint32_t count);

}  // namespace ringloader::detail
