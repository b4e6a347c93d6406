// What is remembered of image files: where a JPEG's blocks start, or the pixels.
//
// A file is known by the digest of its bytes, so no change can go unseen. Nothing is ever evicted.
// Under shuffling every file is as likely to come next as any other, so a full cache does best to
// keep what it has. Any thread of any process that shares it may call it.
#pragma once

#include "augment/recipe.h"
#include "cache/allowance.h"
#include "cache/index_folder.h"
#include "cache/shared_map.h"
#include "image/jpeg/decoder.h"
#include "io/digest.h"
#include "io/file.h"

namespace ringloader {

enum class CacheMode : std::uint8_t {
  /// An index at first sight. Pixels later, if those of all files are expected to fit. Both only as
  /// fast as its Allowance lets it.
  automatic,
  index,
  /// It also trusts a file's path and stamp to stand for its bytes.
  pixels,
};

/// It lies in the cache, and its index or its pixels lie behind it.
struct CacheEntry {
  ImageInfo info;  ///< Of no size if it was read from an IndexFolder.
  // These two are reached only through std::atomic_ref.
  mutable std::uint32_t last_period = 0;  ///< In which it was used.
  mutable bool is_stored = false;         ///< In an IndexFolder.
  std::uint32_t words = 0;                ///< Of the index.
  CachedPrefix prefix = {};  ///< What has been done to the pixels. Missing without them.

  [[nodiscard]] bool has_info() const { return info.size.area() > 0; }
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

  [[nodiscard]] const SharedMap& map() const { return map_; }
  void add_to_budget(std::size_t bytes) { map_.add_to_budget(bytes); }

  /// The numbers go round, so after very many loaders two may share their count of hits.
  std::size_t open_account();
  [[nodiscard]] std::size_t hits(std::size_t account) const;

  /// They count for the current period, and for each later one in which the account is used. So
  /// those of a process that was killed soon count no longer.
  void note_files(std::size_t account, std::size_t files);

  /// Once as many files have been looked up as the loaders have, this ends a period. It retires the
  /// memory if half then holds what was not used in it, as after changes to files or transforms.
  void retire_if_worn_out();
  /// It still works, but its users should go on to a new one.
  [[nodiscard]] bool is_retired() const;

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
    std::string index_folder = {};
  };
  ImageCache(std::shared_ptr<CacheMemory> memory, Terms terms)
      : memory_(std::move(memory)), terms_(std::move(terms)), folder_(terms_.index_folder) {}

  /// Takes in what the index folder has, unless a user of this memory has done so.
  void read_index_folder();

  [[nodiscard]] int descriptor() const { return memory_->map_.descriptor(); }
  [[nodiscard]] const Terms& terms() const { return terms_; }

  /// Each may be null, and lives as long as the cache.
  struct Found {
    const CacheEntry* index = nullptr;
    const CacheEntry* pixels = nullptr;
    bool has_come_before = false;
  };
  [[nodiscard]] Found find(const Digest& file) const;

  /// What a path has led to. `turned_by` stands for the rule that gave the orientation.
  struct Sighting {
    Digest digest{};
    int turned_by = 0;
    int orientation = 1;
    bool operator==(const Sighting&) const = default;
  };
  // Both do nothing unless the mode trusts stamps.
  [[nodiscard]] const Sighting* recall(const std::string& path, const FileStamp& stamp,
                                       int turned_by) const;
  void memorise(const std::string& path, const FileStamp& stamp, const Sighting& file);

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

    /// Whether that adds so little to its first decode that it needs no Allowance.
    [[nodiscard]] bool is_quick_to_index() const {
      return bytes < (512 << 10) && !info.is_progressive;
    }
  };
  [[nodiscard]] bool wants_pixels(const Candidate& file) const;
  [[nodiscard]] bool wants_index(const Candidate& file) const;
  /// Null if there is no room after all.
  const CacheEntry* keep_pixels(const Candidate& file, View image);
  /// Also with an empty one, which notes that the file has been seen.
  void keep_index(const Candidate& file, SeekIndex index);

  /// Once for each sample.
  void count_sample(bool was_helped, Allowance::Cost cost);
  void count_use_of_index(const Candidate& file, const CacheEntry& kept);
  void count_use_of_pixels(const CacheEntry& kept);

 private:
  [[nodiscard]] CacheMemory::Account& account() const { return memory_->account(terms_.account); }
  [[nodiscard]] bool has_time() const;
  const CacheEntry* put_index(const Digest& file, CacheEntry head, SeekIndex index);
  /// Returns the period of the use before, or 0.
  std::uint32_t note_use(const CacheEntry& kept, std::size_t bytes);

  std::shared_ptr<CacheMemory> memory_;
  Terms terms_;
  IndexFolder folder_;
};

}  // namespace ringloader
