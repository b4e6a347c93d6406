#include "cache/image_cache.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace ringloader {
namespace {

static_assert(std::is_trivially_copyable_v<CacheEntry> && std::is_standard_layout_v<CacheEntry>);

/// An index is small enough for the unused `prefix` to matter, so it takes that place.
constexpr std::size_t kIndexOffset = offsetof(CacheEntry, prefix);
constexpr std::size_t kBytesForAnEntry = 48;  ///< What the map adds.

class Key {
 public:
  enum Kind : char { index, pixels, stamp, steps, files, part };
  Key(Kind kind, const Digest& digest) : text_{kind} {
    std::memcpy(&text_[1], digest.data(), sizeof digest);
  }
  Key(const std::string& path, const FileStamp& of, int turned_by)
      : Key(stamp, digest_of(std::as_bytes(std::span(path)),
                             digest_of(std::as_bytes(std::span(&of, 1)), turned_by).front())) {}
  operator std::string_view() const { return {text_.data(), text_.size()}; }

 private:
  std::array<char, 1 + sizeof(Digest)> text_;
};

int channels_of(const ImageInfo& info) { return info.channels == 1 ? 1 : 3; }

std::size_t pixel_bytes(const ImageInfo& info, const CachedPrefix& prefix) {
  return sizeof(CacheEntry) + prefix.output(info.size).area() * channels_of(info);
}

std::size_t accounts_in(std::size_t bytes) {
  return std::clamp<std::size_t>(bytes / 4096, 4, 1 << 16);
}

}  // namespace

SeekIndex CacheEntry::index() const {
  const auto* const first = reinterpret_cast<const std::byte*>(this) + kIndexOffset;
  return {reinterpret_cast<const std::uint64_t*>(first), words};
}

ByteImage CacheEntry::pixels() const {
  const auto* const first = reinterpret_cast<const std::uint8_t*>(this + 1);
  const int width = prefix.output(info.size).width;
  return channels_of(info) == 1 ? ByteImage{first, width, 1, 0} : ByteImage::rgb(first, width);
}

// These two begin as the map's zeros. The accounts follow the notes.

struct CacheMemory::Notes {
  std::atomic<std::size_t> accounts_opened;
  std::atomic<std::size_t> bytes_from_disk;  ///< A new memory would take them in again.
  std::atomic<std::uint32_t> periods_ended;
  std::atomic<bool> is_retired;
  std::atomic<bool> has_pixels;  ///< Until then, to look for some would only touch new pages.
  // In the current period:
  std::atomic<std::size_t> samples;
  std::atomic<std::size_t> bytes_in_use;
};

struct CacheMemory::Account {
  std::atomic<std::size_t> hits;
  std::atomic<std::size_t> files;
  std::atomic<std::uint32_t> last_period;  ///< In which it was used.
  Allowance allowance;
  // Of the files that it was the first to use: their number, and the bytes of both kinds for them.
  std::atomic<std::size_t> seen;
  std::atomic<std::size_t> seen_bytes;
};

CacheMemory::CacheMemory(std::size_t bytes)
    : map_(bytes, sizeof(Notes) + accounts_in(bytes) * sizeof(Account)) {}

CacheMemory::Notes& CacheMemory::notes() const { return *reinterpret_cast<Notes*>(map_.notes()); }

CacheMemory::Account& CacheMemory::account(std::size_t number) const {
  auto* const all = reinterpret_cast<Account*>(map_.notes() + sizeof(Notes));
  return all[number % accounts_in(map_.capacity())];
}

std::size_t CacheMemory::open_account() {
  const std::size_t number = notes().accounts_opened++;
  new (&account(number)) Account();
  return number;
}

std::size_t CacheMemory::hits(std::size_t number) const { return account(number).hits; }

void CacheMemory::note_files(std::size_t number, std::size_t files) {
  account(number).files = files;
  account(number).last_period = notes().periods_ended + 1;
}

void CacheMemory::retire_if_worn_out() {
  Notes& all = notes();
  std::size_t files = 0;
  for (std::size_t i = 0; i < std::min(all.accounts_opened.load(), accounts_in(map_.capacity()));
       ++i) {
    files += account(i).last_period > all.periods_ended ? account(i).files.load() : 0;
  }
  std::size_t samples = all.samples;
  // Of several ranks that come at once, only one may end the period.
  if (samples < std::max<std::size_t>(files, 1) ||
      !all.samples.compare_exchange_strong(samples, 0)) {
    return;
  }
  ++all.periods_ended;
  const std::size_t in_use = all.bytes_in_use.exchange(0) + all.bytes_from_disk;
  if (map_.used() > in_use + map_.budget() / 2) all.is_retired = true;
}

bool CacheMemory::is_retired() const { return notes().is_retired; }

void ImageCache::read_index_folder() {
  if (terms_.index_folder.empty()) return;
  const auto claim = [&](const Digest& part) { return memory_->map_.claim(Key(Key::part, part)); };
  folder_.read(claim, [&](const Digest& file, SeekIndex index) {
    if (find(file).index != nullptr) return true;
    if (put_index(file, {.info = {}, .is_stored = true}, index) == nullptr) return false;
    memory_->notes().bytes_from_disk += kBytesForAnEntry + kIndexOffset + index.size_bytes();
    return true;
  });
}

ImageCache::Found ImageCache::find(const Digest& file) const {
  const auto kept = [&](Key::Kind kind) {
    return reinterpret_cast<const CacheEntry*>(memory_->map_.find(Key(kind, file)).data());
  };
  const bool may_have_pixels = terms_.mode != CacheMode::index && memory_->notes().has_pixels;
  Found found{kept(Key::index), may_have_pixels ? kept(Key::pixels) : nullptr};
  found.has_come_before = found.pixels != nullptr ||
                          (found.index != nullptr && std::atomic_ref(found.index->last_period) > 0);
  return found;
}

const ImageCache::Sighting* ImageCache::recall(const std::string& path, const FileStamp& stamp,
                                               int turned_by) const {
  if (terms_.mode != CacheMode::pixels) return nullptr;
  return reinterpret_cast<const Sighting*>(memory_->map_.find(Key(path, stamp, turned_by)).data());
}

void ImageCache::memorise(const std::string& path, const FileStamp& stamp, const Sighting& file) {
  if (terms_.mode != CacheMode::pixels || !stamp.is_settled()) return;
  const Sighting* const known = recall(path, stamp, file.turned_by);
  if (known != nullptr && *known == file) return;
  memory_->map_.put(Key(path, stamp, file.turned_by), sizeof file,
                    [&](std::byte* value) { new (value) Sighting(file); });
}

std::size_t ImageCache::repeated_steps(const Digest& file, const CachedPrefix& steps) {
  if (terms_.mode != CacheMode::automatic || steps.count == 0) return 0;
  const Key key(Key::steps, file);
  if (const std::byte* first = memory_->map_.find(key).data()) {
    return reinterpret_cast<const CachedPrefix*>(first)->shared_with(steps);
  }
  memory_->map_.put(key, sizeof steps, [&](std::byte* value) { new (value) CachedPrefix(steps); });
  return 0;
}

void ImageCache::note_files_of(std::int64_t index, std::string_view paths) {
  if (!files_of(index).empty()) return;
  memory_->map_.put(Key(Key::files, {terms_.account, static_cast<std::uint64_t>(index)}),
                    paths.size(),
                    [&](std::byte* value) { std::memcpy(value, paths.data(), paths.size()); });
}

std::string_view ImageCache::files_of(std::int64_t index) const {
  const auto found =
      memory_->map_.find(Key(Key::files, {terms_.account, static_cast<std::uint64_t>(index)}));
  return {reinterpret_cast<const char*>(found.data()), found.size()};
}

bool ImageCache::has_time() const {
  return terms_.mode != CacheMode::automatic || account().allowance.has_time();
}

bool ImageCache::wants_pixels(const Candidate& file) const {
  const SharedMap& map = memory_->map_;
  const std::size_t bytes = pixel_bytes(file.info, file.prefix);
  if (terms_.mode == CacheMode::index || !map.has_room(Key(Key::pixels, file.digest), bytes)) {
    return false;
  }
  if (terms_.mode == CacheMode::pixels) return true;
  const std::size_t seen = account().seen;
  const std::size_t usual = seen > 0 ? account().seen_bytes / seen : bytes;
  return file.found.has_come_before && has_time() &&
         usual <= map.budget() / std::max<std::size_t>({terms_.files, seen, 1});
}

bool ImageCache::wants_index(const Candidate& file) const {
  return file.found.index == nullptr &&
         (file.is_quick_to_index() || !terms_.index_folder.empty() || has_time()) &&
         memory_->map_.has_room(Key(Key::index, file.digest), sizeof(CacheEntry) + file.bytes / 32);
}

const CacheEntry* ImageCache::keep_pixels(const Candidate& file, View image) {
  const CacheEntry* kept = nullptr;
  const std::size_t bytes = pixel_bytes(file.info, file.prefix);
  memory_->notes().has_pixels = true;
  memory_->map_.put(Key(Key::pixels, file.digest), bytes, [&](std::byte* value) {
    kept = new (value) CacheEntry{.info = file.info, .prefix = file.prefix};
    pack(image, channels_of(file.info),
         reinterpret_cast<std::uint8_t*>(value + sizeof(CacheEntry)));
  });
  return kept;
}

const CacheEntry* ImageCache::put_index(const Digest& file, CacheEntry head, SeekIndex index) {
  const CacheEntry* kept = nullptr;
  head.words = static_cast<std::uint32_t>(index.size());
  memory_->map_.put(Key(Key::index, file), kIndexOffset + index.size_bytes(),
                    [&](std::byte* value) {
                      std::memcpy(value, &head, kIndexOffset);
                      std::ranges::copy(std::as_bytes(index), value + kIndexOffset);
                      kept = reinterpret_cast<const CacheEntry*>(value);
                    });
  return kept;
}

void ImageCache::keep_index(const Candidate& file, SeekIndex index) {
  if (const CacheEntry* kept = put_index(file.digest, {file.info}, index)) {
    count_use_of_index(file, *kept);
  }
}

void ImageCache::count_sample(bool was_helped, Allowance::Cost cost) {
  memory_->notes().samples.fetch_add(1, std::memory_order_relaxed);
  const std::uint32_t period = memory_->notes().periods_ended + 1;
  if (account().last_period != period) account().last_period = period;
  if (was_helped) account().hits.fetch_add(1, std::memory_order_relaxed);
  if (terms_.mode == CacheMode::automatic) account().allowance.count(cost);
}

std::uint32_t ImageCache::note_use(const CacheEntry& kept, std::size_t bytes) {
  CacheMemory::Notes& all = memory_->notes();
  const std::uint32_t period = all.periods_ended + 1;
  const std::uint32_t before = std::atomic_ref(kept.last_period).exchange(period);
  if (before != period) all.bytes_in_use += kBytesForAnEntry + bytes;
  return before;
}

void ImageCache::count_use_of_index(const Candidate& file, const CacheEntry& kept) {
  const std::size_t bytes = kIndexOffset + kept.index().size_bytes();
  if (note_use(kept, bytes) == 0) {
    account().seen_bytes += pixel_bytes(file.info, file.prefix) + bytes + 2 * kBytesForAnEntry;
    ++account().seen;
  }
  if (!terms_.index_folder.empty() && kept.words > 0 &&
      !std::atomic_ref(kept.is_stored).exchange(true)) {
    folder_.append(file.digest, kept.index());
  }
}

void ImageCache::count_use_of_pixels(const CacheEntry& kept) {
  note_use(kept, pixel_bytes(kept.info, kept.prefix));
}

}  // namespace ringloader
