// Where samples come from.
//
// Each function throws std::invalid_argument for an argument that it cannot take.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>

#include "ringloader/array.h"
#include "ringloader/storage.h"
#include "ringloader/transforms.h"

namespace ringloader {
namespace detail {
class Source;
}

/// A value that is cheap to copy. Any number of loaders may share it.
class RINGLOADER_API Dataset {
 public:
  explicit Dataset(std::shared_ptr<const detail::Source> source) : source_(std::move(source)) {}

  [[nodiscard]] std::size_t size() const;

  /// Of an image folder: the names of its subfolders, by target. Otherwise empty.
  [[nodiscard]] const std::vector<std::string>& classes() const;

 private:
  friend class Loader;
  std::shared_ptr<const detail::Source> source_;
};

/// A subfolder for each class, listed as torchvision lists it. Batches are images and int64
/// targets. `root` may be an s3 URL.
RINGLOADER_API Dataset image_folder(const std::filesystem::path& root,
                                    const transforms::Transform& transform, Storage storage = {});

/// Any of the `paths` may be an http(s) or s3 URL.
RINGLOADER_API Dataset image_files(const std::vector<std::filesystem::path>& paths,
                                   std::vector<std::int64_t> targets,
                                   const transforms::Transform& transform, Storage storage = {});

struct ShardOptions {
  /// The endings of the member that is the image. The first that a sample has is taken.
  std::vector<std::string> image = {"jpg", "jpeg", "png", "webp"};
  /// That of the member that holds an integer as text. If empty, the target is the sample's number.
  std::string target = "cls";
  std::size_t shuffle_buffer = 1000;  ///< Its samples. It is used if the loader shuffles.
  /// The samples in each shard, or one number for all. Without them, all shards are read at once.
  std::vector<std::size_t> counts = {};
};

/// Streams images and int64 targets from tar files in WebDataset's format, plain or in gzip. Each
/// is a path or a URL, and may hold ranges such as `{000..127}`. Throws Error for a bad shard.
RINGLOADER_API Dataset tar_shards(const std::vector<std::string>& shards,
                                  const transforms::Transform& transform, ShardOptions options = {},
                                  Storage storage = {});

/// Sample `i` is row `i` of each array. They are read where they lie, ahead of the consumer, and so
/// must not change during an epoch.
RINGLOADER_API Dataset array_dataset(Arrays arrays);

/// As `array_dataset`, but the first array holds images to transform: uint8 by sample, 1 or 3
/// channels, row and column.
RINGLOADER_API Dataset image_arrays(Arrays arrays, const transforms::Transform& transform);

namespace detail {
/// As the two above, but `arrays` is asked anew at each epoch.
RINGLOADER_API Dataset live_arrays(std::function<Arrays()> arrays,
                                   std::optional<transforms::Transform> transform);
}  // namespace detail

/// `sample` is called on the loader's threads, several at once. Its arrays are stacked.
RINGLOADER_API Dataset sample_function(std::size_t size, std::function<Arrays(std::size_t)> sample);

/// As `sample_function`, but one call makes a whole batch, which is copied as it is.
RINGLOADER_API Dataset batch_function(std::size_t size,
                                      std::function<Arrays(std::span<const std::size_t>)> batch);

}  // namespace ringloader
