#include "image/baseline/header.h"

#include <numeric>

#include "image/codecs.h"
#include "image/jpeg_markers.h"

namespace ringloader::baseline {
namespace {

constexpr int kLongestSide = 65500;  // libjpeg's.

/// The latest of each, as they lie in the file.
struct Segments {
  Bytes frame;
  std::array<Bytes, 4> quantisers;
  std::array<Bytes, 4> dc;
  std::array<Bytes, 4> ac;
  bool may_be_rgb = false;

  bool add_quantisers(Bytes body) {
    for (; body.size() > kBlock && body[0] < 4; body = body.subspan(1 + kBlock)) {
      quantisers[body[0]] = body.subspan(1, kBlock);
    }
    return body.empty();
  }

  bool add_codes(Bytes body) {
    while (body.size() > 16 && (body[0] & ~0x13) == 0) {
      const auto count = std::accumulate(&body[1], &body[16] + 1, std::size_t{0});
      if (count > 256 || 17 + count > body.size()) return false;
      (body[0] < 16 ? dc : ac)[body[0] & 3] = body.subspan(1, 16 + count);
      body = body.subspan(17 + count);
    }
    return body.empty();
  }

  bool add(std::uint8_t marker, Bytes body) {
    switch (marker) {
      case kBaseline:
      case kExtended:
        return std::exchange(frame, body).empty();
      case kQuantTables:
        return add_quantisers(body);
      case kHuffmanTables:
        return add_codes(body);
      case kRestartInterval:
        return body.size() == 2 && big_endian(body) == 0;
      case kApp14:
        may_be_rgb |= as_text(body).starts_with("Adobe") && (body.size() < 12 || body[11] != 1);
        return true;
      default:
        return (marker >= kApp0 && marker <= kApp15) || marker == kComment;
    }
  }
};

bool read_frame(const Segments& segments, Header& header) {
  const Bytes frame = segments.frame;
  if ((frame.size() != 9 && frame.size() != 15) || frame[0] != 8) return false;
  header.size = {static_cast<int>(big_endian(frame.subspan(1, 2))),
                 static_cast<int>(big_endian(frame.subspan(3, 2)))};
  header.components = frame[5];
  if (frame.size() != 6U + 3U * frame[5] || header.size.area() == 0 ||
      std::max(header.size.height, header.size.width) > kLongestSide) {
    return false;
  }
  for (std::size_t i = 0; i < frame[5]; ++i) {
    const Bytes component = frame.subspan(6 + 3 * i, 3);  // Name, sampling, quantiser.
    // Names such as R, G and B say that it is not YCbCr.
    if (frame[6] > 1 || component[0] != frame[6] + i) return false;
    if (component[1] != 0x11 && (i > 0 || (component[1] != 0x21 && component[1] != 0x22))) {
      return false;
    }
    if (component[2] > 3 || segments.quantisers[component[2]].empty()) return false;
    for (std::size_t at = 0; at < kBlock; ++at) {
      header.quantisers[i][kPlaces[at]] = segments.quantisers[component[2]][at];
    }
  }
  header.sampling = {1, 1};
  if (header.components == 1) return true;
  header.sampling = {frame[7] & 15, frame[7] >> 4};
  // libjpeg upsamples the very narrowest images in another way.
  return !segments.may_be_rgb && (header.sampling.width == 1 || header.chroma_size().width > 2);
}

bool read_scan(const Segments& segments, Bytes body, Header& header) {
  const auto count = static_cast<std::size_t>(header.components);
  if (body.size() != 4 + 2 * count || body[0] != count) return false;
  if (big_endian(body.last(3)) != 0x003F00) return false;  // All bits of all coefficients.
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint8_t tables = body[2 + 2 * i];
    if (body[1 + 2 * i] != segments.frame[6 + 3 * i] || (tables & ~0x33) != 0) return false;
    if (i == 2) return tables == body[4];
    if (!header.codes[i].dc.assign(segments.dc[tables >> 4], Code::Kind::dc) ||
        !header.codes[i].ac.assign(segments.ac[tables & 3], Code::Kind::ac)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool parse_header(Bytes file, Header& header) {
  if (!as_text(file).starts_with("\xFF\xD8")) return false;
  Segments segments;
  for (Bytes rest = file.subspan(2); rest.size() >= 4 && rest[0] == 0xFF;) {
    const std::uint8_t marker = rest[1];
    const std::size_t length = big_endian(rest.subspan(2, 2));
    if (length < 2 || 2 + length > rest.size()) return false;
    const Bytes body = rest.subspan(4, length - 2);
    rest = rest.subspan(2 + length);
    if (marker == kStartOfScan) {
      header.scan = rest;
      return read_frame(segments, header) && read_scan(segments, body, header);
    }
    if (!segments.add(marker, body)) return false;
  }
  return false;
}

}  // namespace ringloader::baseline
