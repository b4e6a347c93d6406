#include "pipeline/image_cache.h"

#include <atomic>
#include <cstring>

namespace ringloader {
namespace {

static_assert(std::is_trivially_copyable_v<Kept> && std::is_standard_layout_v<Kept>);

/// An index is small enough for the unused `beginning` to matter, so it takes that place.
constexpr std::size_t kIndexOffset = offsetof(Kept, beginning);

int channels_of(const ImageInfo& info) { return info.channels == 1 ? 1 : 3; }

std::size_t pixel_bytes(const ImageInfo& info, const Beginning& beginning) {
  return sizeof(Kept) + beginning.output(info.size).area() * channels_of(info);
}

}  // namespace

SeekIndex Kept::index() const {
  const auto* const first = reinterpret_cast<const std::byte*>(this) + kIndexOffset;
  return {reinterpret_cast<const std::uint64_t*>(first), words};
}

ByteImage Kept::pixels() const {
  const auto* const first = reinterpret_cast<const std::uint8_t*>(this + 1);
  const int width = beginning.output(info.size).width;
  return channels_of(info) == 1 ? ByteImage{first, width, 1, 0} : ByteImage::rgb(first, width);
}

struct ImageCache::Notes {
  CacheMode mode{};
  std::size_t files = 0;
  std::atomic<std::size_t> hits = 0;
  std::atomic<std::size_t> outdated_bytes = 0;
  // Of the files that `keep_index` has got: their number, and the bytes of both kinds for them.
  std::atomic<std::size_t> seen = 0;
  std::atomic<std::size_t> seen_bytes = 0;
};

ImageCache::ImageCache(CacheMode mode, std::size_t bytes, std::size_t files) : map_(bytes, files) {
  static_assert(sizeof(Notes) <= SharedMap::kNoteBytes);
  new (map_.notes()) Notes{mode, files};
}

ImageCache::Notes& ImageCache::notes() const { return *static_cast<Notes*>(map_.notes()); }

const Kept* ImageCache::find(const std::string& path, const FileStamp& stamp) const {
  const auto* const kept = reinterpret_cast<const Kept*>(map_.find(path).data());
  if (kept == nullptr || kept->stamp == stamp) return kept;
  count_outdated(*kept);
  return nullptr;
}

bool ImageCache::wants_pixels(const Candidate& file) const {
  const Notes& all = notes();
  const std::size_t bytes = pixel_bytes(file.info, file.beginning);
  if (all.mode == CacheMode::index || !map_.has_room(file.path, bytes)) return false;
  if (all.mode == CacheMode::pixels) return true;
  const std::size_t seen = std::max<std::size_t>(all.seen, 1);
  return file.kept != nullptr &&
         all.seen_bytes / seen <= map_.capacity() / std::max(all.files, seen);
}

bool ImageCache::wants_index(const Candidate& file) const {
  return file.kept == nullptr && map_.has_room(file.path, sizeof(Kept) + file.stamp.size / 32);
}

void ImageCache::keep_pixels(const Candidate& file, View image) {
  map_.put(file.path, pixel_bytes(file.info, file.beginning), [&](std::byte* value) {
    new (value) Kept{file.stamp, file.info, true, 0, 0, file.beginning};
    pack(image, channels_of(file.info), reinterpret_cast<std::uint8_t*>(value + sizeof(Kept)));
  });
}

void ImageCache::keep_index(const Candidate& file, SeekIndex index) {
  const std::size_t bytes = kIndexOffset + index.size_bytes();
  notes().seen_bytes += pixel_bytes(file.info, file.beginning) + bytes + 2 * file.path.size();
  ++notes().seen;
  map_.put(file.path, bytes, [&](std::byte* value) {
    const Kept head{file.stamp, file.info, false, 0, index.size()};
    std::memcpy(value, &head, kIndexOffset);
    std::ranges::copy(std::as_bytes(index), value + kIndexOffset);
  });
}

void ImageCache::count_outdated(const Kept& kept) const {
  if (std::atomic_ref(kept.is_counted_out).exchange(1) != 0) return;
  notes().outdated_bytes += kept.has_pixels ? pixel_bytes(kept.info, kept.beginning)
                                            : kIndexOffset + kept.index().size_bytes();
}

void ImageCache::count_hit() { notes().hits.fetch_add(1, std::memory_order_relaxed); }

ImageCache::Usage ImageCache::usage() const { return {map_.used(), map_.capacity(), notes().hits}; }

bool ImageCache::is_worn_out() const { return notes().outdated_bytes > map_.capacity() / 4; }

}  // namespace ringloader
