#include "image/baseline/scan.h"

#include <algorithm>

namespace ringloader::baseline {

Scan unstuff(Bytes stuffed, std::size_t wanted, Buffer& storage) {
  std::uint8_t* const data = storage.reset(stuffed.size() + Scan::kSlack);
  std::size_t size = 0;
  while (size * 8 < wanted && !stuffed.empty()) {
    const auto* found =
        static_cast<const std::uint8_t*>(std::memchr(stuffed.data(), 0xFF, stuffed.size()));
    const std::size_t plain = found != nullptr ? found - stuffed.data() : stuffed.size();
    std::memcpy(data + size, stuffed.data(), plain);
    size += plain;
    if (plain + 2 > stuffed.size() || stuffed[plain + 1] != 0) break;
    data[size++] = 0xFF;
    stuffed = stuffed.subspan(plain + 2);
  }
  std::fill_n(data + size, Scan::kSlack, 0);
  return {data, size * 8};
}

}  // namespace ringloader::baseline
