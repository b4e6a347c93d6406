// For libFuzzer: on any bytes, our JPEG decoder declines or gives libjpeg-turbo's pixels.
//
// The last four bytes of an input also choose the region. They lie behind a seed's end marker.
#include <cstdlib>

#include "image/jpeg/decoder.h"
#include "jpeg_check.h"
#include "seeds.h"

namespace {

using namespace ringloader;
using namespace ringloader::testing;

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> files;
  Choices choose(1);
  for (unsigned i = 0; i < 48; ++i) {
    const Size size = i < 36 ? choose.size(40) : Size{80, 96};  // The larger ones have four lanes.
    File file = encode_jpeg(textured(size, choose), usual_jpeg(i, choose));
    file.insert(file.end(), {static_cast<std::uint8_t>(i), 200, 0, 200});
    files.emplace_back(file.begin(), file.end());
  }
  return files;
}

// NOLINTNEXTLINE(readability-identifier-naming)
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
