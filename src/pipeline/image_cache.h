// What a loader remembers of its image files: where a JPEG's blocks start, or the pixels.
//
// Files are known by path, and what is kept counts only while the file's stamp is the same. Nothing
// is ever evicted. Under shuffling every file is as likely to come next as any other, so a full
// cache does best to keep what it has. Any thread of any process that shares it may call it.
#pragma once

#include "augment/recipe.h"
#include "image/baseline/decoder.h"
#include "io/file.h"
#include "pipeline/shared_map.h"

namespace ringloader {

enum class CacheMode : std::uint8_t {
  /// An index at first sight. Pixels at the second, if those of all files are expected to fit.
  automatic,
  index,
  pixels,
};

/// It lies in the cache, and its index or its pixels lie behind it.
struct Kept {
  FileStamp stamp;
  ImageInfo info;
  bool has_pixels = false;
  mutable std::uint8_t is_counted_out = 0;  ///< Only through std::atomic_ref.
  std::size_t words = 0;                    ///< Of the index.
  Beginning beginning = {};  ///< What has been done to the pixels. Missing without them.

  [[nodiscard]] SeekIndex index() const;
  [[nodiscard]] ByteImage pixels() const;
};

class ImageCache {
 public:
  /// `files` is how many there may be. Throws if the memory cannot be mapped.
  ImageCache(CacheMode mode, std::size_t bytes, std::size_t files);

  /// Another process's, whose `descriptor` it takes over.
  explicit ImageCache(int descriptor) : map_(descriptor) {}
  [[nodiscard]] int descriptor() const { return map_.descriptor(); }

  /// Null if nothing is kept, or the file has changed. It lives as long as the cache.
  [[nodiscard]] const Kept* find(const std::string& path, const FileStamp& stamp) const;

  /// A file that has been read, with what `find` gave for it.
  struct Candidate {
    const std::string& path;
    const FileStamp& stamp;
    ImageInfo info;
    Beginning beginning;
    const Kept* kept = nullptr;
  };
  [[nodiscard]] bool wants_pixels(const Candidate& file) const;
  [[nodiscard]] bool wants_index(const Candidate& file) const;
  void keep_pixels(const Candidate& file, View image);
  /// Also with an empty one, which notes that the file has been seen.
  void keep_index(const Candidate& file, SeekIndex index);

  /// For pixels that the transforms no longer begin with.
  void count_outdated(const Kept& kept) const;

  /// For a sample that was made with the help of what was kept.
  void count_hit();

  struct Usage {
    std::size_t bytes = 0;
    std::size_t capacity = 0;
    std::size_t hits = 0;
  };
  [[nodiscard]] Usage usage() const;

  /// Whether so much is outdated, by changed files or transforms, that a new one would do better.
  [[nodiscard]] bool is_worn_out() const;

 private:
  struct Notes;
  [[nodiscard]] Notes& notes() const;

  SharedMap map_;
};

}  // namespace ringloader
