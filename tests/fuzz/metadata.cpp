// For libFuzzer: no bytes do harm as a JPEG's Exif data, or as its list of pictures.
#include <cstdlib>

#include "image/orientation.h"
#include "seeds.h"

namespace {

using namespace ringloader;
using namespace std::string_view_literals;

/// An orientation, a pointer to a directory with one fraction, and the two tags of a list.
constexpr std::string_view kSeed =
    "MM\0*\0\0\0\x08\0\4"
    "\x01\x12\0\3\0\0\0\1\0\6\0\0"
    "\x87\x69\0\4\0\0\0\1\0\0\0\x3E"
    "\xB0\x01\0\4\0\0\0\1\0\0\0\1"
    "\xB0\x02\0\7\0\0\0\x10\0\0\0\x3E\0\0\0\0"
    "\0\1\x92\x04\0\x0A\0\0\0\1\0\0\0\x50\0\0\0\0\0\0\0\1\0\0\0\3"sv;

std::vector<std::uint8_t> file_with(std::uint8_t marker, std::string_view name, Bytes data) {
  const std::size_t length = 2 + name.size() + data.size();
  std::vector<std::uint8_t> file{0xFF,
                                 0xD8,
                                 0xFF,
                                 marker,
                                 static_cast<std::uint8_t>(length >> 8),
                                 static_cast<std::uint8_t>(length)};
  file.insert(file.end(), name.begin(), name.end());
  file.insert(file.end(), data.begin(), data.end());
  file.insert(file.end(), {0xFF, 0xDA, 0, 2});
  return file;
}

}  // namespace

std::vector<std::string> seeds() { return {std::string(kSeed)}; }

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  probe(file_with(0xE2, "MPF\0"sv, {data, size}));
  const auto file = file_with(0xE1, "Exif\0\0"sv, {data, size});
  probe(file);
  for (const Library library : {Library::pillow, Library::torch}) {
    const int orientation = Turning{library}.orientation_of(file).value_or(1);
    if (orientation < 1 || orientation > 8) std::abort();
  }
  return 0;
}
