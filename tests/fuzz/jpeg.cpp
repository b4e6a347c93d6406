// For libFuzzer: on any bytes, our JPEG decoder declines or gives libjpeg-turbo's pixels.
//
// The last four bytes of an input also choose the region. They lie behind a seed's end marker.
#include <cstdlib>
#include <fstream>

#include "image/jpeg/decoder.h"
#include "jpeg_check.h"

namespace {

using namespace ringloader;
using namespace ringloader::testing;

void write_seeds(const std::filesystem::path& folder) {
  Choices choose(1);
  for (unsigned i = 0; i < 48; ++i) {
    const Size size = i < 36 ? choose.size(40) : Size{80, 96};  // The larger ones have four lanes.
    File file = encode_jpeg(textured(size, choose), usual_jpeg(i, choose));
    file.insert(file.end(), {static_cast<std::uint8_t>(i), 200, 0, 200});
    std::ofstream(folder / ("seed-" + std::to_string(i)), std::ios::binary)
        .write(reinterpret_cast<const char*>(file.data()), std::ssize(file));
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

/// The last argument is the corpus, unless it is a file to replay.
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  const char* const last = (*arguments)[*count - 1];
  if (std::filesystem::is_directory(last)) write_seeds(last);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < 4) return 0;
  const Bytes file(data, size);
  const Bytes tail = file.last(4);
  // New each time, so that buffers are as small as they can be.
  JpegCheck check;
  const Rect region = Rect::at(tail[0], tail[2], {tail[1] + 1, tail[3] + 1});
  if (check.compare(file, region) == Outcome::different) std::abort();

  // Bytes that `probe` would refuse, and an index that is not theirs, must do no harm either.
  JpegDecoder decoder;
  Buffer storage;
  const Rect corner = Rect::at(tail[0] % 32, tail[2] % 32, {9, 9});
  decoder.decode(file, corner, {.makes_index = true}, storage);
  std::vector index(decoder.new_index().begin(), decoder.new_index().end());
  for (std::size_t i = 0; i < index.size(); ++i) {
    index[i] ^= (i * tail[1] + tail[0] / 250) << tail[3] % 48;
  }
  if (!index.empty()) decoder.decode(file, corner, {index}, storage);
  return 0;
}

// NOLINTEND(readability-identifier-naming)
