// Made-up pictures and files, for tests and benchmarks.
#pragma once

#include <cstdint>
#include <filesystem>
#include <random>
#include <vector>

#include "image/view.h"

namespace ringloader::testing {

using File = std::vector<std::uint8_t>;

/// Gradients under noise.
struct Picture {
  Picture(Size size, unsigned seed);
  Buffer storage;
  View view;
};

struct Sampling {
  int across = 1;
  int down = 1;
};

struct JpegOptions {
  Sampling sampling{};
  Sampling chroma_sampling{};
  bool grey = false;
  bool progressive = false;
  unsigned scan_seed = 0;  ///< Unless 0, a progressive file's scans are chosen at random.
  int restart_interval = 0;
  int quality = 90;
  bool has_own_codes = false;  ///< Huffman codes that are made for the picture.
};

File encode_jpeg(const Picture& picture, JpegOptions options);
File encode_png(const Picture& picture);
File encode_lossless_webp(const Picture& picture);

/// Row by row, without the unused byte.
std::vector<Pixel> pixels_of(View view);

/// A seeded source of test cases.
class Choices {
 public:
  explicit Choices(unsigned seed) : engine_(seed) {}
  int between(int least, int most) { return std::uniform_int_distribution(least, most)(engine_); }
  bool coin() { return between(0, 1) == 1; }
  Size size(int longest) { return {between(1, longest), between(1, longest)}; }
  Rect part_of(Size size) { return {part_of(size.height), part_of(size.width)}; }

 private:
  Range part_of(int length) {
    const int begin = between(0, length - 1);
    return {begin, between(begin + 1, length)};
  }
  std::mt19937 engine_;
};

/// Any kind of file that our own decoder takes. Each six rounds have all kinds of scans.
JpegOptions usual_jpeg(unsigned round, Choices& choose);

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Makes the folders on the way, and returns the file's path.
  std::string write(const std::string& name, std::string_view contents);

 private:
  std::filesystem::path path_;
};

}  // namespace ringloader::testing
