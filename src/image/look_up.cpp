#include "image/look_up.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/look_up.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

constexpr std::size_t kLine = 16;  ///< The words of a cache line.

// AVX-512 holds the table in registers. Gathers are no faster than single loads.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 && (HWY_MAJOR > 1 || HWY_MINOR > 0)

namespace hn = hwy::HWY_NAMESPACE;
using Line = hn::FixedTag<std::uint32_t, kLine>;

/// Among `Count` values, by the low bits of the `codes`.
template <std::uint32_t Count>
HWY_INLINE hn::Vec<Line> choose(hn::Vec<Line> codes, const std::uint32_t* values) {
  const Line d;
  if constexpr (Count == 2 * kLine) {
    const auto places = hn::IndicesFromVec(d, hn::And(codes, hn::Set(d, Count - 1)));
    return hn::TwoTablesLookupLanes(d, hn::LoadU(d, values), hn::LoadU(d, values + kLine), places);
  } else {
    return hn::IfThenElse(hn::TestBit(codes, hn::Set(d, Count / 2)),
                          choose<Count / 2>(codes, values + Count / 2),
                          choose<Count / 2>(codes, values));
  }
}

HWY_INLINE void look_up_line(const std::uint8_t* codes, const std::uint32_t* values,
                             std::uint32_t* words) {
  const Line d;
  const auto wide = hn::PromoteTo(d, hn::LoadU(hn::Rebind<std::uint8_t, Line>(), codes));
  hn::StoreU(choose<256>(wide, values), d, words);
}

#else

HWY_INLINE void look_up_line(const std::uint8_t* codes, const std::uint32_t* values,
                             std::uint32_t* words) {
#pragma GCC unroll 16
  for (std::size_t at = 0; at < kLine; ++at) words[at] = values[codes[at]];
}

#endif

/// The words are in no CPU cache, and asking for them early nearly halves the time.
void look_up_kernel(const std::uint8_t* HWY_RESTRICT codes, std::size_t count,
                    const std::uint32_t* HWY_RESTRICT values, std::uint32_t* HWY_RESTRICT words) {
  constexpr std::size_t kAhead = 512;
  std::size_t at = 0;
  for (; at + kAhead < count; at += kLine) {
    __builtin_prefetch(words + at + kAhead, 1);
    __builtin_prefetch(codes + at + kAhead);
    look_up_line(codes + at, values, words + at);
  }
  for (; at < count; ++at) words[at] = values[codes[at]];
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(look_up_kernel);

void look_up_words(std::span<const std::uint8_t> codes, std::span<const std::uint32_t, 256> values,
                   std::uint32_t* words) {
  HWY_DYNAMIC_DISPATCH(look_up_kernel)(codes.data(), codes.size(), values.data(), words);
}

}  // namespace ringloader
#endif
