#include "io/streaming.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "io/streaming.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

void streaming_kernel(const std::uint8_t* in, std::size_t bytes, std::uint8_t* out,
                      const std::uint8_t* next) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kPage = 4096;
  const hn::CappedTag<std::uint32_t, kLine / sizeof(std::uint32_t)> words;
  const std::size_t head = std::min(-reinterpret_cast<std::uintptr_t>(out) % kLine, bytes);
  const std::size_t tail = bytes - (bytes - head) % kLine;
  std::memcpy(out, in, head);
  for (std::size_t at = head; at < tail; at += hn::Lanes(words) * sizeof(std::uint32_t)) {
    // The processor's own prefetcher stops at the end of each page.
    const std::size_t ahead = at + std::min(kPage, bytes);
    hwy::Prefetch(ahead < bytes ? in + ahead : next + (ahead - bytes));
    const auto part = hn::LoadU(words, reinterpret_cast<const std::uint32_t*>(in + at));
    hn::Stream(part, words, reinterpret_cast<std::uint32_t*>(out + at));
  }
  std::memcpy(out + tail, in + tail, bytes - tail);
  hwy::FlushStream();
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(streaming_kernel);

void copy_streaming(std::span<const std::byte> in, std::byte* out, const std::byte* next) {
  HWY_DYNAMIC_DISPATCH(streaming_kernel)(reinterpret_cast<const std::uint8_t*>(in.data()),
                                         in.size(), reinterpret_cast<std::uint8_t*>(out),
                                         reinterpret_cast<const std::uint8_t*>(next));
}

}  // namespace ringloader
#endif
