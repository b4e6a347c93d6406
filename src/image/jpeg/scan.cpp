#include "image/jpeg/scan.h"

#include <algorithm>

#include "image/jpeg_markers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/jpeg/scan.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Copies what comes before the first 0xFF, and up to a vector more. Returns how much that is.
HWY_INLINE std::size_t copy_plain(Bytes in, std::uint8_t* out) {
  const hn::CappedTag<std::uint8_t, Scan::kSlack> d;
  std::size_t done = 0;
  for (; done + hn::Lanes(d) <= in.size(); done += hn::Lanes(d)) {
    const auto bytes = hn::LoadU(d, in.data() + done);
    hn::StoreU(bytes, d, out + done);
    const std::intptr_t found = hn::FindFirstTrue(d, hn::Eq(bytes, hn::Set(d, 0xFF)));
    if (found >= 0) return done + found;
  }
  for (; done < in.size() && in[done] != 0xFF; ++done) out[done] = in[done];
  return done;
}

std::size_t unstuff_kernel(Bytes stuffed, Unstuffer::Enough enough, std::uint8_t* out,
                           std::vector<std::uint32_t>& intervals) {
  std::size_t size = 0;
  while (size * 8 < enough.bits) {
    const std::size_t plain = copy_plain(stuffed, out + size);
    size += plain;
    if (plain + 2 > stuffed.size()) break;
    if (const std::uint8_t next = stuffed[plain + 1]; next == 0) {
      out[size++] = 0xFF;
    } else if (next == kFirstRestart + (intervals.size() - 1) % 8 &&
               intervals.size() < enough.intervals) {
      intervals.push_back(static_cast<std::uint32_t>(size * 8));
    } else {
      break;
    }
    stuffed = stuffed.subspan(plain + 2);
  }
  return size;
}

}  // namespace
}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader::jpeg {

HWY_EXPORT(unstuff_kernel);

Scan Unstuffer::operator()(Bytes stuffed, Enough enough, std::uint8_t* out) {
  intervals_.assign(1, 0);
  const std::size_t size = HWY_DYNAMIC_DISPATCH(unstuff_kernel)(stuffed, enough, out, intervals_);
  intervals_.push_back(static_cast<std::uint32_t>(size * 8));
  std::fill_n(out + size, Scan::kSlack, 0);
  return {out, size * 8, intervals_};
}

}  // namespace ringloader::jpeg
#endif
