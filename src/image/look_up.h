// Turns bytes into 32-bit words by a table.
#pragma once

#include <cstdint>
#include <span>

namespace ringloader {

/// Writes `values[code]` for each of the `codes`. The `words` overlap neither.
void look_up_words(std::span<const std::uint8_t> codes, std::span<const std::uint32_t, 256> values,
                   std::uint32_t* words);

}  // namespace ringloader
