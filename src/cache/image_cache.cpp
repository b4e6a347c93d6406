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
  enum Kind : char { index, pixels, stamp, steps, files };
  Key(Kind kind, const Digest& digest) : text_{kind} {
    std::memcpy(&text_[1], digest.data(), sizeof digest);
  }
  Key(const std::string& path, const FileStamp& of)
      : Key(stamp, digest_of(std::as_bytes(std::span(path)),
                             digest_of(std::as_bytes(std::span(&of, 1))).front())) {}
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
  std::atomic<std::uint32_t> periods_ended;
  // In the current period:
  std::atomic<std::size_t> samples;
  std::atomic<std::size_t> bytes_in_use;
};

struct CacheMemory::Account {
  std::atomic<std::size_t> hits;
  // Of the files that `keep_index` has got: their number, and the bytes of both kinds for them.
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

std::shared_ptr<CacheMemory> CacheMemory::successor() const {
  auto next = std::make_shared<CacheMemory>(map_.capacity());
  const std::size_t opened = next->notes().accounts_opened = notes().accounts_opened.load();
  for (std::size_t number = 0; number < std::min(opened, accounts_in(map_.capacity())); ++number) {
    next->account(number).hits = hits(number);
  }
  return next;
}

std::size_t CacheMemory::open_account() {
  const std::size_t number = notes().accounts_opened++;
  new (&account(number)) Account();
  return number;
}

std::size_t CacheMemory::hits(std::size_t number) const { return account(number).hits; }

bool CacheMemory::is_worn_out(std::size_t files) {
  Notes& all = notes();
  if (all.samples < std::max<std::size_t>(files, 1)) return false;
  all.samples = 0;
  ++all.periods_ended;
  return map_.used() > all.bytes_in_use.exchange(0) + map_.capacity() / 2;
}

ImageCache::Found ImageCache::find(const Digest& file) const {
  const auto kept = [&](Key::Kind kind) {
    return reinterpret_cast<const CacheEntry*>(memory_->map_.find(Key(kind, file)).data());
  };
  return {kept(Key::index), terms_.mode == CacheMode::index ? nullptr : kept(Key::pixels)};
}

std::optional<Digest> ImageCache::recall(const std::string& path, const FileStamp& stamp) const {
  if (terms_.mode != CacheMode::pixels) return std::nullopt;
  const auto* file = reinterpret_cast<const Digest*>(memory_->map_.find(Key(path, stamp)).data());
  return file != nullptr ? std::optional(*file) : std::nullopt;
}

void ImageCache::memorise(const std::string& path, const FileStamp& stamp, const Digest& file) {
  if (terms_.mode != CacheMode::pixels || !stamp.is_settled() || recall(path, stamp) == file)
    return;
  memory_->map_.put(Key(path, stamp), sizeof file,
                    [&](std::byte* value) { new (value) Digest(file); });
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

bool ImageCache::wants_pixels(const Candidate& file) const {
  const SharedMap& map = memory_->map_;
  const std::size_t bytes = pixel_bytes(file.info, file.prefix);
  if (terms_.mode == CacheMode::index || !map.has_room(Key(Key::pixels, file.digest), bytes)) {
    return false;
  }
  if (terms_.mode == CacheMode::pixels) return true;
  const CacheMemory::Account& own = memory_->account(terms_.account);
  const std::size_t seen = own.seen;
  const std::size_t usual = seen > 0 ? own.seen_bytes / seen : bytes;
  return (file.found.index != nullptr || file.found.pixels != nullptr) &&
         usual <= map.capacity() / std::max<std::size_t>({terms_.files, seen, 1});
}

bool ImageCache::wants_index(const Candidate& file) const {
  return file.found.index == nullptr &&
         memory_->map_.has_room(Key(Key::index, file.digest), sizeof(CacheEntry) + file.bytes / 32);
}

const CacheEntry* ImageCache::keep_pixels(const Candidate& file, View image) {
  const CacheEntry* kept = nullptr;
  const std::size_t bytes = pixel_bytes(file.info, file.prefix);
  memory_->map_.put(Key(Key::pixels, file.digest), bytes, [&](std::byte* value) {
    kept = new (value) CacheEntry{file.info, 0, 0, file.prefix};
    pack(image, channels_of(file.info),
         reinterpret_cast<std::uint8_t*>(value + sizeof(CacheEntry)));
  });
  return kept;
}

void ImageCache::keep_index(const Candidate& file, SeekIndex index) {
  const std::size_t bytes = kIndexOffset + index.size_bytes();
  CacheMemory::Account& own = memory_->account(terms_.account);
  own.seen_bytes += pixel_bytes(file.info, file.prefix) + bytes + 2 * kBytesForAnEntry;
  ++own.seen;
  memory_->map_.put(Key(Key::index, file.digest), bytes, [&](std::byte* value) {
    const CacheEntry head{file.info, 0, index.size()};
    count_use(head, false);
    std::memcpy(value, &head, kIndexOffset);
    std::ranges::copy(std::as_bytes(index), value + kIndexOffset);
  });
}

void ImageCache::count_sample(bool was_helped) {
  memory_->notes().samples.fetch_add(1, std::memory_order_relaxed);
  if (was_helped) memory_->account(terms_.account).hits.fetch_add(1, std::memory_order_relaxed);
}

void ImageCache::count_use(const CacheEntry& kept, bool has_pixels) {
  CacheMemory::Notes& all = memory_->notes();
  const std::uint32_t period = all.periods_ended + 1;
  if (std::atomic_ref(kept.last_period).exchange(period) == period) return;
  all.bytes_in_use += kBytesForAnEntry + (has_pixels ? pixel_bytes(kept.info, kept.prefix)
                                                     : kIndexOffset + kept.index().size_bytes());
}

}  // namespace ringloader
