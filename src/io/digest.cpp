#include "io/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ringloader {

Digest digest_of(std::span<const std::byte> bytes, std::uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    return detail::digest_with_avx2(bytes.data(), bytes.size(), seed);
  }
#endif
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {hash.low64, hash.high64};
}

}  // namespace ringloader
