#include "image/channels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/channels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h has to come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ringloader::HWY_NAMESPACE {
namespace {

template <typename Element>
void rearrange(std::span<const std::byte> bytes, ChannelLayout to, std::byte* memory) {
  namespace hn = hwy::HWY_NAMESPACE;
  const auto* const in = reinterpret_cast<const Element*>(bytes.data());
  auto* const out = reinterpret_cast<Element*>(memory);
  const std::size_t plane = bytes.size() / sizeof(Element) / 3;
  const auto move = [=](auto d, std::size_t at) {
    if (to == ChannelLayout::interleaved) {
      const auto load = [=](std::size_t channel) {
        return hn::LoadU(d, in + channel * plane + at);
      };
      return hn::StoreInterleaved3(load(0), load(1), load(2), d, out + 3 * at);
    }
    auto red = hn::Zero(d);
    auto green = red;
    auto blue = red;
    hn::LoadInterleaved3(d, in + 3 * at, red, green, blue);
    hn::StoreU(red, d, out + at);
    hn::StoreU(green, d, out + plane + at);
    hn::StoreU(blue, d, out + 2 * plane + at);
  };
  const hn::ScalableTag<Element> many;
  std::size_t at = 0;
  for (; at + hn::Lanes(many) <= plane; at += hn::Lanes(many)) move(many, at);
  for (; at < plane; ++at) move(hn::CappedTag<Element, 1>(), at);
}

void rearrange_kernel(std::span<const std::byte> in, std::size_t element_size, ChannelLayout to,
                      std::byte* out) {
  switch (element_size) {
    case 1:
      return rearrange<std::uint8_t>(in, to, out);
    case 2:
      return rearrange<std::uint16_t>(in, to, out);
    case 4:
      return rearrange<std::uint32_t>(in, to, out);
    default:
      return rearrange<std::uint64_t>(in, to, out);
  }
}

}  // namespace
}  // namespace ringloader::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ringloader {

HWY_EXPORT(rearrange_kernel);

void rearrange_channels(std::span<const std::byte> in, std::size_t element_size, ChannelLayout to,
                        std::byte* out) {
  HWY_DYNAMIC_DISPATCH(rearrange_kernel)(in, element_size, to, out);
}

}  // namespace ringloader
#endif
