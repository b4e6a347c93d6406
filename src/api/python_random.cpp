#include "api/python_random.h"

#include <openssl/sha.h>

#include <algorithm>
#include <vector>

namespace ringloader::detail {
namespace {

/// The Mersenne Twister's seeding by an array.
Twister seeded_by(const std::vector<std::uint32_t>& key) {
  Twister twister;
  auto& words = twister.words;
  const auto spread = [&](std::size_t at) { return words[at - 1] ^ words[at - 1] >> 30; };
  words[0] = 19650218;
  for (std::uint32_t at = 1; at < words.size(); ++at) words[at] = 1812433253 * spread(at) + at;
  std::uint32_t at = 1;
  const auto advance = [&] {
    if (++at < words.size()) return;
    words[0] = words.back();
    at = 1;
  };
  for (std::size_t step = 0; step < std::max(words.size(), key.size()); ++step, advance()) {
    const auto place = static_cast<std::uint32_t>(step % key.size());
    words[at] = (words[at] ^ spread(at) * 1664525) + key[place] + place;
  }
  for (std::size_t step = 1; step < words.size(); ++step, advance()) {
    words[at] = (words[at] ^ spread(at) * 1566083941) - at;
  }
  words[0] = 0x80000000;
  return twister;
}

}  // namespace

Twister seeded_as_python(std::uint64_t seed) {
  std::vector key{static_cast<std::uint32_t>(seed)};
  if (seed >> 32 != 0) key.push_back(seed >> 32);
  return seeded_by(key);
}

Twister seeded_as_python(const std::string& text) {
  std::vector<std::uint8_t> bytes(text.begin(), text.end());
  bytes.resize(text.size() + SHA512_DIGEST_LENGTH);
  SHA512(bytes.data(), text.size(), &bytes[text.size()]);
  std::ranges::reverse(bytes);
  std::vector<std::uint32_t> key((bytes.size() + 3) / 4);
  for (std::size_t i = 0; i < bytes.size(); ++i)
    key[i / 4] |= std::uint32_t{bytes[i]} << 8 * (i % 4);
  return seeded_by(key);
}

}  // namespace ringloader::detail
