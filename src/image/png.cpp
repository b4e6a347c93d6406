// PNG decoding with libpng. As in Pillow, gamma, backgrounds and transparency have no effect.
//
// The whole image is always decoded: damage below the region has to be noticed too.
#include <png.h>

#include <array>
#include <csetjmp>
#include <cstring>
#include <new>

#include "image/codecs.h"

namespace ringloader {
namespace {

struct Reader {
  Bytes unread;
  bool is_strict;
  std::array<char, 128> error{};  ///< Stays empty if the file ends early.
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, warn);
  png_infop info = png_create_info_struct(png);

  Reader(Bytes file, bool strict) : unread(file), is_strict(strict) {
    if (info != nullptr) return;
    png_destroy_read_struct(&png, nullptr, nullptr);
    throw std::bad_alloc();
  }
  ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  static Reader& of(png_structp png) { return *static_cast<Reader*>(png_get_error_ptr(png)); }

  static void give_up(png_structp png, png_const_charp message) {
    std::string_view(message).copy(of(png).error.data(), of(png).error.size() - 1);
    png_longjmp(png, 1);
  }

  static void warn(png_structp png, png_const_charp message) {
    if (of(png).is_strict) give_up(png, message);
  }

  static void read(png_structp png, png_bytep out, std::size_t count) {
    Bytes& unread = of(png).unread;
    if (count > unread.size()) png_longjmp(png, 1);
    std::memcpy(out, unread.data(), count);
    unread = unread.subspan(count);
  }
};

/// Rows hold an index in each of their first bytes. False if one lies outside the palette,
/// which Pillow makes black, and the reader is strict.
bool look_up_palette(const Reader& reader, View image, Rect region) {
  png_colorp palette = nullptr;
  int entries = 0;
  png_get_PLTE(reader.png, reader.info, &palette, &entries);
  for (int y = region.rows.begin; y < region.rows.end; ++y) {
    const auto* indices = reinterpret_cast<const std::uint8_t*>(image.row(y));
    for (int x = region.columns.end - 1; x >= region.columns.begin; --x) {
      if (indices[x] >= entries && reader.is_strict) return false;
      const png_color colour = indices[x] < entries ? palette[indices[x]] : png_color{};
      image.row(y)[x] = make_pixel(colour.red, colour.green, colour.blue);
    }
  }
  return true;
}

/// Rows hold two big-endian bytes for each pixel, which Pillow clips.
void clip_deep_grey(View image) {
  for (int y = 0; y < image.size.height; ++y) {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(image.row(y));
    for (std::ptrdiff_t x = image.size.width - 1; x >= 0; --x) {
      const std::uint8_t level = bytes[2 * x] != 0 ? 255 : bytes[2 * x + 1];
      image.row(y)[x] = make_pixel(level, level, level);
    }
  }
}

/// May be left by longjmp, so nothing in here has a destructor.
std::optional<View> decompress(Reader& reader, Size size, Rect region, Buffer& storage) {
  png_structp png = reader.png;
  png_set_read_fn(png, &reader, Reader::read);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(png, reader.info);

  const int colour_type = png_get_color_type(png, reader.info);
  const bool indexed = colour_type == PNG_COLOR_TYPE_PALETTE;
  const bool deep_grey =
      colour_type == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, reader.info) == 16;
  if (indexed) {
    png_set_packing(png);
  } else if (!deep_grey) {
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_filler(png, 0, PNG_FILLER_AFTER);
  }
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, reader.info);
  const std::size_t row_bytes = static_cast<std::size_t>(size.width) * (indexed     ? 1
                                                                        : deep_grey ? 2
                                                                                    : 4);
  if (png_get_rowbytes(png, reader.info) != row_bytes) return std::nullopt;

  const View image = make_image(storage, size);
  for (int pass = 0; pass < passes; ++pass) {
    for (int y = 0; y < size.height; ++y) {
      png_read_row(png, reinterpret_cast<png_bytep>(image.row(y)), nullptr);
    }
  }
  if (reader.is_strict) png_read_end(png, reader.info);
  if (deep_grey) clip_deep_grey(image);
  if (indexed && !look_up_palette(reader, image, region)) return std::nullopt;
  return image.part(region);
}

}  // namespace

std::optional<View> decode_png(Bytes file, Size size, Rect region, Buffer& storage) {
  if (const auto image = decode_plain_png(file, size, region, storage)) return image;
  Reader reader(file, true);
  if (setjmp(png_jmpbuf(reader.png)) != 0) return std::nullopt;
  return decompress(reader, size, region, storage);
}

View decode_any_png(Bytes file, Buffer& storage) {
  if (file.size() < 24) throw ends_early("PNG", file);
  const auto side = [=](std::size_t at) {
    return static_cast<std::int64_t>(big_endian(file.subspan(at, 4)));
  };
  if (as_text(file.subspan(12, 4)) != "IHDR") throw Undecodable("the PNG has no header");
  const Size size = claimed_size(side(20), side(16));
  Reader reader(file, false);
  if (setjmp(png_jmpbuf(reader.png)) != 0) {
    if (reader.error[0] == 0) throw ends_early("PNG", file);
    throw Undecodable(std::string("the PNG cannot be decoded: ") + reader.error.data());
  }
  if (const auto image = decompress(reader, size, Rect::whole(size), storage)) return *image;
  throw Undecodable("the PNG's rows have an unknown form");
}

}  // namespace ringloader
