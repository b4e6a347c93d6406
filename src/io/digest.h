#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace ringloader {

using Digest = std::array<std::uint64_t, 2>;

/// XXH3's 128 bits. They tell files apart, but not from one that was made to collide.
Digest digest_of(std::span<const std::byte> bytes, std::uint64_t seed = 0);

namespace detail {
Digest digest_with_avx2(const void* bytes, std::size_t count, std::uint64_t seed);
}

}  // namespace ringloader
