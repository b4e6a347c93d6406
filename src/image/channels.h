// Moves a tensor of three channels between the two layouts that torchvision gives it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ringloader {

enum class ChannelLayout : std::uint8_t { planar, interleaved };

/// `in` has the other layout. Elements have 1, 2, 4 or 8 bytes, and are aligned.
void rearrange_channels(std::span<const std::byte> in, std::size_t element_size, ChannelLayout to,
                        std::byte* out);

}  // namespace ringloader
