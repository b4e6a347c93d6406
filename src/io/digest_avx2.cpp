// xxHash chooses its instructions when it is compiled, so on x86-64 this file is built for AVX2.
#include "io/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ringloader {

Digest detail::digest_with_avx2(const void* bytes, std::size_t count, std::uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes, count, seed);
  return {hash.low64, hash.high64};
}

}  // namespace ringloader
