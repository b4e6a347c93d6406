// PBM, PGM and PPM, as text or as bytes.
#include <cmath>
#include <vector>

#include "image/codecs.h"

namespace ringloader {
namespace {

class Reader {
 public:
  explicit Reader(Bytes file) : file_(file) {}

  void require(std::size_t bytes) const {
    if (bytes > file_.size() - at_) throw ends_early("image", file_);
  }

  unsigned byte() {
    require(1);
    return file_[at_++];
  }

  /// The next character that is not in a comment. To Pillow, a comment includes its line's end.
  unsigned letter() {
    unsigned next = byte();
    for (; next == '#'; next = byte()) {
      while (next != '\n' && next != '\r') next = byte();
    }
    return next;
  }

  /// The next one that is not white either.
  unsigned mark() {
    unsigned next = letter();
    while (is_white(next)) next = letter();
    return next;
  }

  /// Also takes the one white character behind it.
  std::int64_t number() {
    std::int64_t value = 0;
    for (unsigned next = mark(); !is_white(next); next = at_ < file_.size() ? letter() : ' ') {
      if (next < '0' || next > '9' || value > kMostPixels) {
        throw Undecodable("the image has something else where a number belongs");
      }
      value = 10 * value + (next - '0');
    }
    return value;
  }

 private:
  static bool is_white(unsigned code) { return code == ' ' || (code >= 9 && code <= 13); }

  Bytes file_;
  std::size_t at_ = 2;
};

void read_bitmap(Reader& reader, bool is_text, View image) {
  for (int y = 0; y < image.size.height; ++y) {
    unsigned bits = 0;
    for (int x = 0; x < image.size.width; ++x) {
      if (!is_text && x % 8 == 0) bits = reader.byte();
      const unsigned is_black = is_text ? reader.mark() - '0' : bits >> (7 - x % 8) & 1;
      if (is_black > 1) throw Undecodable("the PBM has a pixel that is neither 0 nor 1");
      image.row(y)[x] = is_black != 0 ? 0 : make_pixel(255, 255, 255);
    }
  }
}

/// Pillow scales deep grey to 16 bits, and clips that when it converts.
std::vector<std::uint8_t> levels_up_to(std::int64_t largest, bool is_grey) {
  const double top = is_grey && largest > 255 ? 65535 : 255;
  std::vector<std::uint8_t> levels;
  for (int value = 0; value <= largest; ++value) {
    const double scaled = std::nearbyint(value / static_cast<double>(largest) * top);
    levels.push_back(static_cast<std::uint8_t>(std::min(scaled, 255.0)));
  }
  return levels;
}

}  // namespace

View decode_netpbm(Bytes file, Buffer& storage) {
  const bool is_text = file[1] <= '3';
  const int kind = (file[1] - '1') % 3;  // Bitmap, grey, colour.
  Reader reader(file);
  const std::int64_t width = reader.number();
  const Size size = claimed_size(reader.number(), width);
  reader.require(size.area() / 8);
  const View image = make_image(storage, size);
  if (kind == 0) {
    read_bitmap(reader, is_text, image);
    return image;
  }

  const std::int64_t largest = reader.number();
  if (largest < 1 || largest > 65535) throw Undecodable("the image's depth is not 1 to 65535");
  const std::vector<std::uint8_t> levels = levels_up_to(largest, kind == 1);
  const auto level = [&] {
    std::int64_t value = is_text ? reader.number() : reader.byte();
    if (!is_text && largest > 255) value = value << 8 | reader.byte();
    if (value > largest) throw Undecodable("a pixel is brighter than the image's header allows");
    return levels[value];
  };
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      const std::uint8_t red = level();
      const std::uint8_t green = kind == 1 ? red : level();
      image.row(y)[x] = make_pixel(red, green, kind == 1 ? red : level());
    }
  }
  return image;
}

}  // namespace ringloader
