#include "test_images.h"

#include <png.h>
#include <webp/encode.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
// jpeglib.h needs FILE and size_t to be declared.
#include <jpeglib.h>

namespace ringloader::testing {
namespace {

std::vector<std::uint8_t> rgb_of(View view) {
  std::vector<std::uint8_t> rgb;
  for (const Pixel pixel : pixels_of(view)) {
    for (const int shift : {0, 8, 16}) rgb.push_back(static_cast<std::uint8_t>(pixel >> shift));
  }
  return rgb;
}

std::vector<jpeg_scan_info> random_scans(int components, Choices choose) {
  std::vector<jpeg_scan_info> first;
  std::vector<jpeg_scan_info> later;
  const auto add = [&](jpeg_scan_info scan) {
    for (scan.Al = choose.between(0, 2), first.push_back(scan); scan.Al > 0;
         later.push_back(scan)) {
      scan.Ah = scan.Al--;
    }
  };
  for (int begin = 0, count = 0; begin < components; begin += count) {
    count = choose.between(1, components - begin);
    add({count, {begin, begin + 1, begin + 2}, 0, 0, 0, 0});
  }
  for (int component = 0; component < components; ++component) {
    const int split = choose.between(1, 63);
    add({1, {component}, 1, split, 0, 0});
    if (split < 63) add({1, {component}, split + 1, 63, 0, 0});
  }
  first.insert(first.end(), later.begin(), later.end());
  return first;
}

}  // namespace

JpegOptions usual_jpeg(unsigned round, Choices& choose) {
  // 4:4:4, 4:2:2, 4:2:0, 4:4:0, 4:1:1 and that on its side, 4:1:0, and FFmpeg's 4:2:2 and 4:4:4.
  constexpr std::array<std::array<Sampling, 2>, 9> kSamplings{{{{{1, 1}}},
                                                               {{{2, 1}}},
                                                               {{{2, 2}}},
                                                               {{{1, 2}}},
                                                               {{{4, 1}}},
                                                               {{{1, 4}}},
                                                               {{{4, 2}}},
                                                               {{{2, 2}, {1, 2}}},
                                                               {{{1, 2}, {1, 2}}}}};
  const auto [luma, chroma] = kSamplings.at(choose.between(0, choose.coin() ? 2 : 8));
  const unsigned kind = round % 6;
  return {.sampling = luma,
          .chroma_sampling = chroma,
          .grey = choose.between(0, 5) == 0,
          .progressive = kind >= 4,
          .scan_seed = kind == 5 ? round : 0,
          .restart_interval = kind == 2   ? choose.between(1, 4)
                              : kind == 3 ? choose.between(5, 90)
                                          : 0,
          .quality = choose.between(30, 100),
          .has_own_codes = choose.coin()};
}

Picture::Picture(Size size, unsigned seed) : view(make_image(storage, size)) {
  std::minstd_rand noise(seed + 1);
  const auto channel = [&](int ramp) { return static_cast<std::uint8_t>(ramp + noise() % 48); };
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      view.row(y)[x] = make_pixel(channel(3 * x), channel(2 * y), channel(x + 5 * y));
    }
  }
}

std::vector<Pixel> pixels_of(View view) {
  std::vector<Pixel> pixels;
  for (int y = 0; y < view.size.height; ++y) {
    for (int x = 0; x < view.size.width; ++x) pixels.push_back(view.row(y)[x] & 0xFFFFFF);
  }
  return pixels;
}

File encode_jpeg(const Picture& picture, JpegOptions options) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  info.image_width = picture.view.size.width;
  info.image_height = picture.view.size.height;
  info.input_components = 4;
  info.in_color_space = JCS_EXT_RGBX;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, options.quality, TRUE);
  if (options.grey) jpeg_set_colorspace(&info, JCS_GRAYSCALE);
  info.comp_info[0].h_samp_factor = options.sampling.across;
  info.comp_info[0].v_samp_factor = options.sampling.down;
  for (int i = 1; i < info.num_components; ++i) {
    info.comp_info[i].h_samp_factor = options.chroma_sampling.across;
    info.comp_info[i].v_samp_factor = options.chroma_sampling.down;
  }
  info.restart_interval = options.restart_interval;
  info.optimize_coding = options.has_own_codes ? TRUE : FALSE;
  if (options.progressive) jpeg_simple_progression(&info);
  const auto scans = random_scans(info.num_components, Choices(options.scan_seed));
  if (options.scan_seed != 0) {
    info.scan_info = scans.data();
    info.num_scans = static_cast<int>(scans.size());
  }
  jpeg_start_compress(&info, TRUE);
  for (int y = 0; y < picture.view.size.height; ++y) {
    auto* row = reinterpret_cast<JSAMPROW>(picture.view.row(y));
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  File file(data, data + size);
  std::free(data);
  return file;
}

File encode_png(const Picture& picture) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = picture.view.size.width;
  image.height = picture.view.size.height;
  image.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = 1024 + 8 * picture.view.size.area();
  File file(size);
  png_image_write_to_memory(&image, file.data(), &size, 0, rgb_of(picture.view).data(), 0, nullptr);
  file.resize(size);
  return file;
}

File encode_lossless_webp(const Picture& picture) {
  const auto [height, width] = picture.view.size;
  std::uint8_t* data = nullptr;
  const std::size_t size =
      WebPEncodeLosslessRGB(rgb_of(picture.view).data(), width, height, 3 * width, &data);
  File file(data, data + size);
  WebPFree(data);
  return file;
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "ringloader-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view contents) {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

}  // namespace ringloader::testing
