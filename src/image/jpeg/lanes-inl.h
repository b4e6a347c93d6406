// What the kernels of samples.h share. Highway includes it once per target.
#if defined(RINGLOADER_JPEG_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RINGLOADER_JPEG_LANES_INL_H
#undef RINGLOADER_JPEG_LANES_INL_H
#else
#define RINGLOADER_JPEG_LANES_INL_H
#endif

#include <hwy/highway.h>

#undef RINGLOADER_HAS_JPEG_KERNELS
#define RINGLOADER_HAS_JPEG_KERNELS (HWY_ARCH_X86 && HWY_TARGET != HWY_SCALAR)

#if RINGLOADER_HAS_JPEG_KERNELS
HWY_BEFORE_NAMESPACE();
namespace ringloader::jpeg::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Shorts = hn::CappedTag<std::int16_t, 32>;
using Ints = hn::RepartitionToWide<Shorts>;
constexpr int kShorts = static_cast<int>(hn::MaxLanes(Shorts()));

HWY_INLINE hn::Vec<Shorts> set_pairs(int even, int odd) {
  return hn::BitCast(Shorts(), hn::Set(Ints(), odd * 0x10000 + (even & 0xFFFF)));
}

/// `sum` plus, in each lane, the products of two neighbours.
HWY_INLINE hn::Vec<Ints> add_products(hn::Vec<Shorts> a, hn::Vec<Shorts> b,
                                      hn::Vec<Ints> sum = hn::Zero(Ints())) {
  auto other = hn::Zero(Ints());
  sum = hn::ReorderWidenMulAccumulate(Ints(), a, b, sum, other);
  return hn::RearrangeToOddPlusEven(sum, other);
}

}  // namespace ringloader::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
