// For libFuzzer: any bytes in an index folder give sound records or none, and any words that get
// past the checksum do the decoder no harm.
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "cache/index_folder.h"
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

void write_seeds(const std::filesystem::path& folder) {
  JpegDecoder decoder;
  Buffer storage;
  for (std::size_t i = 0; i < files().size(); ++i) {
    decoder.decode(files()[i], kRegion, {.makes_index = true}, storage);
    if (decoder.new_index().empty()) std::abort();
    const auto record = index_record({i, 7}, decoder.new_index());
    const auto bytes = std::as_bytes(std::span(record));
    std::ofstream(folder / ("seed-" + std::to_string(i)), std::ios::binary)
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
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

// NOLINTEND(readability-identifier-naming)
