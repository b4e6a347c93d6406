// WebP images. They pass through libwebp's demuxer, whose checks Pillow's files pass too.
#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "image/codecs.h"
#include "image/pixels.h"

namespace ringloader {
namespace {

struct Still {
  Size size;
  Bytes frame;
};

std::optional<Still> find_still(Bytes file) {
  const std::string_view text = as_text(file);
  if (text.size() < 16 || !text.starts_with("RIFF") || text.substr(8, 7) != "WEBPVP8") {
    return std::nullopt;
  }
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(file.data(), file.size(), &features) != VP8_STATUS_OK ||
      features.has_animation != 0) {
    return std::nullopt;
  }
  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> demuxer(WebPDemux(&data),
                                                                     WebPDemuxDelete);
  WebPIterator frame{};
  if (!demuxer || WebPDemuxGetFrame(demuxer.get(), 1, &frame) == 0) return std::nullopt;
  const Still still{{frame.height, frame.width}, {frame.fragment.bytes, frame.fragment.size}};
  const bool alone = frame.num_frames == 1;
  WebPDemuxReleaseIterator(&frame);
  if (!alone || still.size != Size{features.height, features.width}) return std::nullopt;
  return still;
}

}  // namespace

std::optional<Size> probe_webp(Bytes file) {
  const auto still = find_still(file);
  return still ? std::optional(still->size) : std::nullopt;
}

std::optional<View> decode_webp(Bytes file, Size size, Rect region, Buffer& storage) {
  const auto still = find_still(file);
  if (!still) return std::nullopt;
  const View image = make_image(storage, size);
  if (WebPDecodeRGBAInto(still->frame.data(), still->frame.size(),
                         reinterpret_cast<std::uint8_t*>(image.data), storage.bytes().size(),
                         static_cast<int>(image.stride * sizeof(Pixel))) == nullptr) {
    return std::nullopt;
  }
  return image.part(region);
}

View decode_any_webp(Bytes file, Buffer& storage) {
  constexpr auto kDamaged = "the WebP file is damaged or incomplete";
  int width = 0;
  int height = 0;
  if (WebPGetInfo(file.data(), file.size(), &width, &height) == 0) throw Undecodable(kDamaged);
  const Size size = claimed_size(height, width);
  const WebPData data{file.data(), file.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo info{};
  std::uint8_t* first_frame = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &info) == 0 ||
      Size{static_cast<int>(info.canvas_height), static_cast<int>(info.canvas_width)} != size ||
      WebPAnimDecoderGetNext(decoder.get(), &first_frame, &time) == 0) {
    throw Undecodable(kDamaged);
  }
  const View image = make_image(storage, size);
  unpack({first_frame, std::ptrdiff_t{4} * width, 4, 1}, image);
  return image;
}

}  // namespace ringloader
