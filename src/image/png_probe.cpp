// Walks a PNG's chunks, and declines those on which Pillow is stricter than libpng.
#include <zlib.h>

#include <array>
#include <string_view>

#include "image/codecs.h"

namespace ringloader {
namespace {

constexpr std::size_t kLargestText = std::size_t{1} << 20;  // Pillow's MAX_TEXT_CHUNK.
constexpr int kMostTexts = 63;                              // Keeps within its MAX_TEXT_MEMORY.

bool inflates_within_limit(Bytes data) {
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) return false;
  stream.next_in = const_cast<Bytef*>(data.data());
  stream.avail_in = static_cast<uInt>(data.size());
  std::array<Bytef, 16384> sink;  // NOLINT(*-member-init): never read
  int status = Z_OK;
  while (status == Z_OK && stream.total_out < kLargestText) {
    stream.next_out = sink.data();
    stream.avail_out = sink.size();
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool within = status == Z_STREAM_END && stream.total_out < kLargestText;
  inflateEnd(&stream);
  return within;
}

bool is_text(std::string_view type) { return type == "tEXt" || type == "zTXt" || type == "iTXt"; }

/// For chunks that start with a keyword: the three kinds of text, and the colour profile.
bool keyword_chunk_is_plain(std::string_view type, Bytes body) {
  const std::string_view text = as_text(body);
  const std::size_t end = text.find('\0');
  if (end == std::string_view::npos || body.size() > kLargestText) return false;
  // Pillow files texts beside these properties of the image, and would act on them.
  for (const std::string_view taken : {"interlace", "bbox", "transparency", "default_image"}) {
    if (text.substr(0, end) == taken) return false;
  }
  if (type == "tEXt") return true;
  const Bytes rest = body.subspan(end + 1);
  if (rest.empty() || rest[0] != 0) return false;  // The method, or iTXt's compression flag.
  return type == "iTXt" || inflates_within_limit(rest.subspan(1));
}

bool chunk_is_plain(std::string_view type, Bytes body, int colour_type) {
  // libpng refuses a small third letter, and OpenCV a chunk of 8 MB.
  if ((type[2] & 0x20) != 0 || (type != "IDAT" && body.size() > 4 * kLargestText)) return false;
  if (is_text(type) || type == "iCCP") return keyword_chunk_is_plain(type, body);
  if (type == "gAMA") return body.size() == 4;
  if (type == "cHRM") return body.size() == 32;
  if (type == "sRGB") return body.size() == 1;
  if (type == "pHYs") return body.size() == 9;
  if (type == "tRNS")
    return colour_type == 3 ? body.size() <= 256 : body.size() == 2U + 2 * colour_type;
  if (type == "acTL" || type == "fcTL" || type == "fdAT" || type == "IHDR") return false;
  return std::ranges::all_of(type, [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; });
}

}  // namespace

std::optional<ImageInfo> probe_png(Bytes file) {
  using namespace std::string_view_literals;
  constexpr std::size_t kFirstChunk = 33;
  if (file.size() < kFirstChunk || !as_text(file).starts_with("\x89PNG\r\n\x1A\n\0\0\0\rIHDR"sv)) {
    return std::nullopt;
  }
  const std::size_t width = big_endian(file.subspan(16, 4));
  const std::size_t height = big_endian(file.subspan(20, 4));
  const int depth = file[24];
  const int colour_type = file[25];
  constexpr std::size_t kLongestSide = 1'000'000;  // libpng's own limit.
  if (std::min(width, height) == 0 || std::max(width, height) > kLongestSide) return std::nullopt;
  if (colour_type == 0 && depth == 16) return std::nullopt;  // Pillow clips these, by version.

  ImageInfo info{Format::png, {static_cast<int>(height), static_cast<int>(width)}};
  if (depth == 8 && (colour_type == 0 || colour_type == 2)) info.channels = colour_type + 1;
  int texts = 0;
  for (std::size_t at = kFirstChunk; at + 12 <= file.size();) {
    const std::size_t length = big_endian(file.subspan(at, 4));
    if (length > file.size() - at - 12) break;
    const std::string_view type = as_text(file.subspan(at + 4, 4));
    if (type == "IEND") return info;
    if (type == "tRNS") info.channels = 0;
    if (is_text(type) && ++texts > kMostTexts) break;
    if (!chunk_is_plain(type, file.subspan(at + 8, length), colour_type)) break;
    at += 12 + length;
  }
  return std::nullopt;
}

}  // namespace ringloader
