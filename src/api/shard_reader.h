// Streams the samples of one WebDataset shard as undecoded bytes.
#pragma once

#include <zlib.h>

#include <deque>
#include <fstream>
#include <map>

#include "io/tar.h"
#include "net/downloads.h"

namespace ringloader::detail {

struct RawSample {
  std::string key;
  std::map<std::string, std::shared_ptr<const Buffer>> members;  ///< By their endings.
};

class ShardReader {
 public:
  struct Setting {
    std::vector<std::string> endings;  ///< Other members are passed over.
    /// Except for other images, since nothing else would show that their samples are there.
    bool has_only_images = false;
    std::size_t max_bytes = 0;
    std::shared_ptr<net::Downloads> downloads;
    std::function<void()> attend;  ///< Called while it waits.
  };
  /// A remote shard's first part is fetched from now on. The `setting` outlives it.
  ShardReader(std::string location, const Setting& setting);
  ~ShardReader();
  ShardReader(const ShardReader&) = delete;
  ShardReader& operator=(const ShardReader&) = delete;

  /// Empty at the end. Throws BadArchive, and is then spoilt.
  std::optional<RawSample> next();

 private:
  using Chunk = std::span<const std::uint8_t>;
  void start_part();
  // Each is empty at the end, and valid until the next call.
  Chunk download();
  Chunk read();
  Chunk read_plain();

  const std::string location_;
  const Setting& setting_;
  const std::size_t part_bytes_;

  std::ifstream file_;
  std::deque<std::shared_ptr<net::Download>> parts_;
  net::Response part_;
  std::uint64_t offset_ = 0;  ///< Of the next part to start.
  bool has_begun_ = false;

  std::optional<z_stream> gzip_;
  bool is_inside_gzip_ = false;
  Buffer inflated_;

  TarReader tar_;
  Chunk input_;
  RawSample sample_;
  bool has_strays_ = false;
  bool has_samples_ = false;
};

}  // namespace ringloader::detail
