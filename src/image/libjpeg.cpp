// JPEG decoding with libjpeg-turbo, at the settings that Pillow uses.
#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
// jpeglib.h needs FILE and size_t to be declared.
#include <jpeglib.h>

#include "image/codecs.h"

namespace ringloader {
namespace {

/// One per image: libjpeg would otherwise let a file without tables use the last file's.
struct Decompressor {
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  std::jmp_buf bail_out{};

  Decompressor() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = give_up;
    errors.emit_message = [](j_common_ptr common, int level) {
      if (level < 0) give_up(common);  // A warning. Versions differ in how they go on from one.
    };
  }
  ~Decompressor() { jpeg_destroy_decompress(&info); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  [[noreturn]] static void give_up(j_common_ptr common) {
    std::longjmp(static_cast<Decompressor*>(common->client_data)->bail_out, 1);
  }
};

/// 4:4:4, 4:2:2, 4:2:0 or grey: the forms in which skipping rows and columns is known to be exact.
bool has_common_sampling(const jpeg_decompress_struct& info) {
  const std::span components(info.comp_info, static_cast<std::size_t>(info.num_components));
  const auto once = [](const jpeg_component_info& component) {
    return component.h_samp_factor == 1 && component.v_samp_factor == 1;
  };
  if (components.size() == 1) return once(components[0]);
  return std::ranges::all_of(components.subspan(1), once) && components[0].h_samp_factor <= 2 &&
         components[0].v_samp_factor <= components[0].h_samp_factor;
}

/// libjpeg smooths the blocks of a progressive file that lacks scans, differently by version.
bool lacks_scans(const jpeg_decompress_struct& info) {
  if (info.coef_bits == nullptr) return false;
  for (int component = 0; component < info.num_components; ++component) {
    if (std::ranges::any_of(info.coef_bits[component], [](int bit) { return bit != 0; })) {
      return true;
    }
  }
  return false;
}

/// Restricts decoding to `columns` and a margin, and returns the first column that comes out.
int crop_columns(jpeg_decompress_struct& info, Range columns) {
  // Chroma upsampling reads a neighbour, and is switched off in very narrow images.
  const int margin = info.max_h_samp_factor > 1 ? 6 : 0;
  const int end = std::min(columns.end + margin, static_cast<int>(info.output_width));
  auto first = static_cast<JDIMENSION>(std::max(columns.begin - margin, 0));
  JDIMENSION count = static_cast<JDIMENSION>(end) - first;
  jpeg_crop_scanline(&info, &first, &count);
  return static_cast<int>(first);
}

void read_rows(jpeg_decompress_struct& info, View image, Range rows) {
  std::array<JSAMPROW, 16> pointers{};
  for (int y = 0; (y = static_cast<int>(info.output_scanline)) < rows.end;) {
    const int count = std::min<int>(pointers.size(), rows.end - y);
    for (int i = 0; i < count; ++i) {  // Rows above the region are written over by its first.
      pointers[i] = reinterpret_cast<JSAMPROW>(image.row(std::max(y + i - rows.begin, 0)));
    }
    jpeg_read_scanlines(&info, pointers.data(), y < rows.begin ? 1 : count);
  }
}

/// May be left by longjmp, so nothing in here has a destructor.
std::optional<View> decompress(jpeg_decompress_struct& info, Bytes file, Size size, Rect region,
                               Buffer& storage) {
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, file.data(), file.size());
  jpeg_read_header(&info, TRUE);
  if (Size{static_cast<int>(info.image_height), static_cast<int>(info.image_width)} != size) {
    return std::nullopt;
  }
  info.out_color_space = JCS_EXT_RGBX;
  jpeg_start_decompress(&info);
  if (lacks_scans(info)) return std::nullopt;

  int first_column = 0;
  if (has_common_sampling(info)) {
    first_column = crop_columns(info, region.columns);
    if (region.rows.begin > 0) jpeg_skip_scanlines(&info, region.rows.begin);
  }
  const View image =
      make_image(storage, {region.rows.length(), static_cast<int>(info.output_width)});
  read_rows(info, image, region.rows);
  return image.part({{0, image.size.height}, region.columns.shifted(-first_column)});
}

/// Pillow takes the inks for inverted, as Adobe's programs store them.
void convert_inks(View image) {
  for (int y = 0; y < image.size.height; ++y) {
    std::transform(image.row(y), image.row(y) + image.size.width, image.row(y), [](Pixel inks) {
      const auto level = [=, white = inks >> 24](int shift) {
        const Pixel product = (~inks >> shift & 0xFF) * white + 128;
        return static_cast<std::uint8_t>(white - ((product + (product >> 8)) >> 8));
      };
      return make_pixel(level(0), level(8), level(16));
    });
  }
}

/// Empty if the file ends early. May be left by longjmp, so nothing in here has a destructor.
std::optional<View> decompress_whole(jpeg_decompress_struct& info, Bytes file, Buffer& storage) {
  jpeg_create_decompress(&info);
  jpeg_mem_src(&info, file.data(), file.size());
  // libjpeg's own would make the missing rows up.
  info.src->fill_input_buffer = [](j_decompress_ptr) -> boolean { return FALSE; };
  info.src->skip_input_data = [](j_decompress_ptr self, long wanted) {
    const auto count = std::min<std::size_t>(std::max(wanted, 0L), self->src->bytes_in_buffer);
    self->src->next_input_byte += count;
    self->src->bytes_in_buffer -= count;
  };
  if (jpeg_read_header(&info, TRUE) == JPEG_SUSPENDED) return std::nullopt;
  const Size size = claimed_size(info.image_height, info.image_width);
  info.out_color_space = info.num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
  if (jpeg_start_decompress(&info) == FALSE) return std::nullopt;
  const View image = make_image(storage, size);
  for (int y = 0; y < size.height; ++y) {
    auto* row = reinterpret_cast<JSAMPROW>(image.row(y));
    if (jpeg_read_scanlines(&info, &row, 1) != 1) return std::nullopt;
  }
  if (info.out_color_space == JCS_CMYK) convert_inks(image);
  return image;
}

}  // namespace

std::optional<View> decode_jpeg(Bytes file, Size size, Rect region, Buffer& storage) {
  Decompressor decompressor;
  if (setjmp(decompressor.bail_out) != 0) return std::nullopt;
  return decompress(decompressor.info, file, size, region, storage);
}

View decode_any_jpeg(Bytes file, Buffer& storage) {
  Decompressor decompressor;
  decompressor.errors.emit_message = [](j_common_ptr, int) {};  // Pillow goes on from warnings.
  if (setjmp(decompressor.bail_out) != 0) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    decompressor.errors.format_message(reinterpret_cast<j_common_ptr>(&decompressor.info),
                                       message.data());
    throw Undecodable(std::string("the JPEG cannot be decoded: ") + message.data());
  }
  if (const auto image = decompress_whole(decompressor.info, file, storage)) return *image;
  throw ends_early("JPEG", file);
}

}  // namespace ringloader
