#include "image/jpeg/header.h"

#include <algorithm>
#include <numeric>

#include "image/codecs.h"
#include "image/jpeg_markers.h"

namespace ringloader::jpeg {
namespace {

constexpr int kLongestSide = 65500;  // libjpeg's.
constexpr std::size_t kMostPasses = 64;

/// The latest of each, as they lie in the file.
struct Segments {
  Bytes frame;
  std::array<Bytes, 4> quantisers;
  std::array<Bytes, 4> dc;
  std::array<Bytes, 4> ac;
  std::size_t restart_interval = 0;
  bool is_progressive = false;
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
      case kProgressive:
        is_progressive = marker == kProgressive;
        return std::exchange(frame, body).empty();
      case kQuantTables:
        return add_quantisers(body);
      case kHuffmanTables:
        return add_codes(body);
      case kRestartInterval:
        restart_interval = big_endian(body);
        return body.size() == 2;
      case kApp14:
        may_be_rgb |= as_text(body).starts_with("Adobe") && (body.size() < 12 || body[11] != 1);
        return true;
      default:
        return (marker >= kApp0 && marker <= kApp15) || marker == kComment;
    }
  }
};

Size sampling_in(std::uint8_t byte) { return {byte & 15, byte >> 4}; }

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
    const Size sampling = sampling_in(component[1]);
    if (sampling.area() == 0 || sampling.height > 4 || sampling.width > 4) return false;
    if (component[2] > 3 || segments.quantisers[component[2]].empty()) return false;
    for (std::size_t at = 0; at < kBlock; ++at) {
      header.quantisers[i][kPlaces[at]] = segments.quantisers[component[2]][at];
    }
  }
  header.sampling = header.chroma_sampling = {1, 1};
  if (header.components == 1) return true;
  const Size luma = header.sampling = sampling_in(frame[7]);
  const Size chroma = header.chroma_sampling = sampling_in(frame[10]);
  if (frame[10] != frame[13] || luma.width == 3 || luma.width % chroma.width != 0 ||
      luma.height % chroma.height != 0 || header.unit_blocks() > kMostUnitBlocks) {
    return false;
  }
  // libjpeg upsamples the very narrowest images in another way.
  return !segments.may_be_rgb && (luma.width == chroma.width || header.chroma_size().width > 2);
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

/// For each coefficient of each component, how many of its low bits are missing.
using MissingBits = std::array<std::array<int, kBlock>, 3>;
constexpr int kAllBits = -1;

bool read_pass(const Segments& segments, Bytes body, MissingBits& missing, Pass& pass) {
  if (body.empty() || body[0] < 1 || body[0] > 3 || body.size() != 4U + 2U * body[0]) return false;
  const Bytes tail = body.last(3);
  const int earlier_shift = tail[2] >> 4;
  pass.count = body[0];
  pass.band = {tail[0], tail[1] + 1};
  pass.shift = tail[2] & 15;
  pass.refines = earlier_shift > 0;
  const bool is_dc = pass.band == Range{0, 1};
  const bool is_ac = pass.band.begin > 0 && pass.band.length() > 0 && pass.band.end <= kBlock;
  if (!(is_dc || (is_ac && pass.count == 1)) || pass.shift > 8 ||
      (pass.refines && earlier_shift != pass.shift + 1)) {
    return false;
  }
  for (int i = 0; i < pass.count; ++i) {
    const int component = pass.components[i] = body[1 + 2 * i] - segments.frame[6];
    const std::uint8_t tables = body[2 + 2 * i];
    if (component < (i == 0 ? 0 : pass.components[i - 1] + 1) || component >= segments.frame[5] ||
        (tables & ~0x33) != 0 || (is_ac && missing[component][0] == kAllBits)) {
      return false;
    }
    for (int& bits : std::span(missing[component]).subspan(pass.band.begin, pass.band.length())) {
      if (std::exchange(bits, pass.shift) != (pass.refines ? earlier_shift : kAllBits))
        return false;
    }
    if (is_dc && pass.refines) continue;
    if (is_dc ? !pass.codes[i].assign(segments.dc[tables >> 4], Code::Kind::dc)
              : !pass.codes[i].assign(segments.ac[tables & 3], Code::Kind::ac)) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool parse_header(Bytes file, Header& header) {
  if (!as_text(file).starts_with("\xFF\xD8")) return false;
  Segments segments;
  MissingBits missing{};
  for (auto& component : missing) component.fill(kAllBits);
  header.passes.clear();
  Bytes rest = file.subspan(2);
  while (rest.size() >= 4 && rest[0] == 0xFF && rest[1] != kEndOfImage) {
    const std::uint8_t marker = rest[1];
    const std::size_t length = big_endian(rest.subspan(2, 2));
    if (length < 2 || 2 + length > rest.size()) return false;
    const Bytes body = rest.subspan(4, length - 2);
    rest = rest.subspan(2 + length);
    const bool is_first = header.passes.empty();
    if (marker != kStartOfScan) {
      if (!(is_first || marker == kHuffmanTables) || !segments.add(marker, body)) return false;
      continue;
    }
    if (is_first && !read_frame(segments, header)) return false;
    const bool restarts = std::cmp_less(segments.restart_interval, header.units().area());
    header.restart_interval = restarts ? segments.restart_interval : 0;
    if (is_first) header.scan = rest;
    if (!segments.is_progressive) return read_scan(segments, body, header);
    if (segments.restart_interval > 0 || header.passes.size() == kMostPasses ||
        !read_pass(segments, body, missing, header.passes.emplace_back())) {
      return false;
    }
    header.passes.back().data = rest.first(scan_length(rest));
    rest = rest.subspan(header.passes.back().data.size());
  }
  // libjpeg smooths the blocks of a file that lacks bits.
  return !header.passes.empty() && as_text(rest).starts_with("\xFF\xD9") &&
         std::ranges::all_of(std::span(missing).first(header.components),
                             [](const auto& bits) { return bits == std::array<int, kBlock>{}; });
}

}  // namespace ringloader::jpeg
