// What is remembered of image files: where a JPEG's blocks start, or the pixels.
//
// A file is known by the digest of its bytes, so no change can go unseen. Nothing is ever evicted.
// Under shuffling every file is as likely to come next as any other, so a full cache does best to
// keep what it has. Any thread of any process that shares it may call it.
#pragma once

#include "augment/recipe.h"
#include "cache/shared_map.h"
#include "image/baseline/decoder.h"
#include "io/digest.h"
#include "io/file.h"

namespace ringloader {

enum class CacheMode : std::uint8_t {
  /// An index at first sight. Pixels at the second, if those of all files are expected to fit.
  automatic,
  index,
  /// It also trusts a file's path and stamp to stand for its bytes.
  pixels,
};

/// It lies in the cache, and its index or its pixels lie behind it.
struct CacheEntry {
  ImageInfo info;
  mutable std::uint32_t last_period = 0;  ///< In which it was used. Only through std::atomic_ref.
  std::size_t words = 0;                  ///< Of the index.
  CachedPrefix prefix = {};  ///< What has been done to the pixels. Missing without them.

  [[nodiscard]] SeekIndex index() const;
  [[nodiscard]] ByteImage pixels() const;
};

/// The memory that loaders share. Each has a numbered account in it.
class CacheMemory {
 public:
  /// Throws if the memory cannot be mapped.
  explicit CacheMemory(std::size_t bytes);

  /// Another process's, whose `descriptor` it takes over.
  explicit CacheMemory(int descriptor) : map_(descriptor) {}

  /// An empty one of the same size, with the same accounts.
  [[nodiscard]] std::shared_ptr<CacheMemory> successor() const;

  [[nodiscard]] const SharedMap& map() const { return map_; }

  /// The numbers go round, so after very many loaders two may share their count of hits.
  std::size_t open_account();
  [[nodiscard]] std::size_t hits(std::size_t account) const;

  /// Once as many files have been looked up as the loaders have, this ends a period. True if half
  /// the memory then holds what was not used in it, as after changes to files or transforms.
  bool is_worn_out(std::size_t files);

 private:
  friend class ImageCache;
  struct Notes;
  struct Account;
  [[nodiscard]] Notes& notes() const;
  [[nodiscard]] Account& account(std::size_t number) const;

  SharedMap map_;
};

/// One loader's use of the memory.
class ImageCache {
 public:
  struct Terms {
    CacheMode mode{};
    std::size_t files = 0;  ///< How many the loader may have.
    std::size_t account = 0;
  };
  ImageCache(std::shared_ptr<CacheMemory> memory, Terms terms)
      : memory_(std::move(memory)), terms_(terms) {}

  [[nodiscard]] int descriptor() const { return memory_->map_.descriptor(); }
  [[nodiscard]] Terms terms() const { return terms_; }

  /// Each may be null, and lives as long as the cache.
  struct Found {
    const CacheEntry* index = nullptr;
    const CacheEntry* pixels = nullptr;
  };
  [[nodiscard]] Found find(const Digest& file) const;

  // Both do nothing unless the mode trusts stamps.
  [[nodiscard]] std::optional<Digest> recall(const std::string& path, const FileStamp& stamp) const;
  void memorise(const std::string& path, const FileStamp& stamp, const Digest& file);

  /// How many of these steps the file began with when it came first. At that time, none.
  std::size_t repeated_steps(const Digest& file, const CachedPrefix& steps);

  // The paths that this loader's sample with that index has opened, with a zero between them.
  void note_files_of(std::int64_t index, std::string_view paths);
  [[nodiscard]] std::string_view files_of(std::int64_t index) const;

  /// A file that has been read, with what `find` gave for it.
  struct Candidate {
    Digest digest{};
    std::size_t bytes = 0;
    ImageInfo info;
    CachedPrefix prefix;
    Found found;
  };
  [[nodiscard]] bool wants_pixels(const Candidate& file) const;
  [[nodiscard]] bool wants_index(const Candidate& file) const;
  /// Null if there is no room after all.
  const CacheEntry* keep_pixels(const Candidate& file, View image);
  /// Also with an empty one, which notes that the file has been seen.
  void keep_index(const Candidate& file, SeekIndex index);

  /// Once for each sample.
  void count_sample(bool was_helped);
  void count_use(const CacheEntry& kept, bool has_pixels);

 private:
  std::shared_ptr<CacheMemory> memory_;
  Terms terms_;
};

}  // namespace ringloader
