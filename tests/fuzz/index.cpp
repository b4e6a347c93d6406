// For libFuzzer: any bytes in an index folder give sound records or none, and any words that get
// past the checksum do the decoder no harm.
#include <cstdlib>
#include <cstring>

#include "cache/index_folder.h"
#include "seeds.h"
#include "test_images.h"

namespace {

using namespace ringloader;
using namespace ringloader::testing;

constexpr Rect kRegion{{20, 60}, {30, 90}};

const std::vector<File>& files() {
  static const std::vector<File> all{
      encode_jpeg(Picture({64, 96}, 1), {.quality = 100}),
      encode_jpeg(Picture({64, 96}, 2),
                  {.sampling = {2, 2}, .restart_interval = 5, .quality = 100}),
      encode_jpeg(Picture({64, 96}, 3), {.progressive = true, .quality = 100})};
  return all;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> records;
  JpegDecoder decoder;
  Buffer storage;
  for (std::size_t i = 0; i < files().size(); ++i) {
    decoder.decode(files()[i], kRegion, {.makes_index = true}, storage);
    if (decoder.new_index().empty()) std::abort();
    const auto record = index_record({i, 7}, decoder.new_index());
    records.emplace_back(reinterpret_cast<const char*>(record.data()),
                         std::span(record).size_bytes());
  }
  return records;
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  read_index_records({data, size}, size, [&](const Digest& file, SeekIndex index) {
    const auto record = index_record(file, index);
    if (memmem(data, size, record.data(), std::span(record).size_bytes()) == nullptr) std::abort();
    return true;
  });

  // As if the checksum had been made for these words.
  constexpr std::size_t kHead = 40;
  if (size < kHead + 8) return 0;
  std::vector<std::uint64_t> words((size - kHead) / 8);
  std::memcpy(words.data(), data + kHead, 8 * words.size());
  JpegDecoder decoder;
  Buffer storage;
  decoder.decode(files()[data[16] % files().size()], kRegion, {words}, storage);
  return 0;
}
