#include "pipeline/memory_batch.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <new>

namespace ringloader {
namespace {

std::size_t checked_product(std::size_t count, std::size_t bytes) {
  std::size_t total = 0;
  if (__builtin_mul_overflow(count, bytes, &total)) throw std::bad_alloc();
  return total;
}

std::vector<Recipes> draw_all(std::span<const ArrayImage> images, Stream& stream,
                              const TorchMath& torch_math) {
  std::vector<Recipes> all;
  all.reserve(images.size());
  Stream working = stream;
  for (const ArrayImage& image : images) {
    all.push_back(image.chain->draw(image.source->image_size(), working, torch_math, stream));
    if (!std::ranges::equal(all.back(), all.front(), {}, &Recipe::size, &Recipe::size)) {
      throw UnsuitableImage("the images come out at different sizes");
    }
  }
  stream = working;
  return all;
}

std::vector<std::int64_t> shape_of(const Rows& source, std::size_t count) {
  std::vector<std::int64_t> shape{static_cast<std::int64_t>(count)};
  for (const Dimension dimension : source.row_dimensions()) shape.push_back(dimension.length);
  return shape;
}

/// Images on their way out of a snapshot.
struct Fetched {
  Snapshot::Use snapshot;
  Snapshot::Gathering gathering;
  std::deque<Rows> arrays;
  std::atomic<bool> has_arrived = false;
  std::atomic<bool> is_abandoned = false;

  void await() {
    if (!has_arrived) snapshot->wait(gathering, &is_abandoned);
    has_arrived = true;
  }
};

/// Points the images that lie in the snapshot to where they will arrive. Null if none does.
std::shared_ptr<Fetched> fetch(std::span<ArrayImage> images, const Snapshot::Use& snapshot) {
  std::map<const Rows*, std::vector<std::int64_t>> wanted;
  for (ArrayImage& image : images) {
    if (!image.is_in_snapshot) continue;
    std::vector<std::int64_t>& rows = wanted[image.source];
    rows.push_back(std::exchange(image.row, std::ssize(rows)));
  }
  if (wanted.empty()) return nullptr;
  std::vector<Snapshot::Wanted> parts;
  parts.reserve(wanted.size());
  std::deque<Rows> sorted;
  for (const auto& [source, rows] : wanted) {
    parts.push_back({&sorted.emplace_back(source->in_memory_order()), rows});
  }
  auto fetched = std::make_shared<Fetched>();
  fetched->snapshot = snapshot;
  fetched->gathering = snapshot->start(parts);
  const std::byte* place = fetched->gathering.slot.bytes().data();
  for (const auto& [source, rows] : wanted) {
    const Rows& copy = fetched->arrays.emplace_back(source->gathered(place, std::ssize(rows)));
    for (ArrayImage& image : images) image.source = image.source == source ? &copy : image.source;
    place += rows.size() * source->row_bytes();
  }
  return fetched;
}

}  // namespace

Field::Field(std::size_t bytes, Ring& ring)
    : Field(bytes >= kSmallestInRing ? Field(ring.acquire(bytes)) : Field(bytes)) {}

Field::Field(std::size_t bytes) {
  constexpr std::size_t kAlignment = 64;  // As torch aligns its own.
  auto heap = std::make_shared_for_overwrite<std::byte[]>(bytes + kAlignment);
  data_ = heap.get() + (-reinterpret_cast<std::uintptr_t>(heap.get()) % kAlignment);
  heap_ = std::move(heap);
}

Field::Field(std::size_t rows, std::size_t row_bytes, Ring& ring)
    : Field(checked_product(rows, row_bytes), ring) {}

void Field::hand_over() const {
  if (lease_) lease_.hand_over();
}

MemoryBatch start_gather(const Rows& source, std::vector<std::int64_t> rows, bool from_disk,
                         Ring& ring, Pool& pool) {
  const std::size_t count = rows.size();
  const std::size_t row_bytes = source.row_bytes();
  Field field(count, row_bytes, ring);

  constexpr std::size_t kPage = 4096;
  Loop loop{count, from_disk ? row_bytes + kPage : row_bytes,
            [&source, rows = std::move(rows), field](std::size_t begin, std::size_t end, Scratch&) {
              source.gather(std::span(rows).subspan(begin, end - begin),
                            field.data() + begin * source.row_bytes(), rows.size());
            }};
  return {std::move(field), shape_of(source, count), pool.start(std::move(loop))};
}

MemoryBatch start_gather(const Rows& source, std::span<const std::int64_t> rows,
                         const Snapshot::Use& snapshot, Ring& ring, Pool& pool) {
  const Snapshot::Gathering gathering =
      snapshot->start(std::array{Snapshot::Wanted{&source, rows}});
  const bool is_small = gathering.bytes < Field::kSmallestInRing;
  Field field = is_small ? Field(gathering.bytes, ring) : Field(gathering.slot);
  Loop loop{1, 0, [=](std::size_t, std::size_t, Scratch&) {
              snapshot->wait(gathering);
              if (is_small)
                std::memcpy(field.data(), gathering.slot.bytes().data(), gathering.bytes);
            }};
  return {std::move(field), shape_of(source, rows.size()), pool.start(std::move(loop))};
}

ImageBatch start_images(std::vector<ArrayImage> images, Stream& stream, const TorchMath& torch_math,
                        Ring& ring, Pool& pool, const Snapshot::Use& snapshot) {
  const std::shared_ptr<Fetched> fetched = fetch(images, snapshot);
  std::vector<Recipes> recipes = draw_all(images, stream, torch_math);
  const std::size_t count = images.size();
  std::vector<Field> views;
  std::vector<std::vector<std::int64_t>> shapes;
  std::size_t pixels = 0;
  for (const ValueTable& table : images.front().chain->tables) {
    const Size size = recipes.front()[views.size()].size();
    views.emplace_back(count, table.bytes_for(size), ring);
    shapes.push_back({static_cast<std::int64_t>(count), table.channels, size.height, size.width});
    pixels += std::max(size.area(), images.front().source->image_size().area());
  }

  constexpr std::size_t kCostOfAPixel = 16;
  Loop loop{count, pixels * kCostOfAPixel,
            [images = std::move(images), recipes = std::move(recipes), views, fetched](
                std::size_t begin, std::size_t end, Scratch& scratch) mutable {
              if (fetched) fetched->await();
              boost::container::small_vector<std::byte*, 4> outputs(views.size());
              for (std::size_t i = begin; i < end; ++i) {
                if (i + 1 < images.size()) images[i + 1].source->prefetch(images[i + 1].row);
                const Chain& chain = *images[i].chain;
                const Rect region = trace(recipes[i]);
                const View source = make_image(scratch.source, region.size());
                unpack(images[i].source->image(images[i].row).from(region), source);
                for (std::size_t view = 0; view < views.size(); ++view) {
                  outputs[view] = views[view].data() +
                                  i * chain.tables[view].bytes_for(recipes[i][view].size());
                }
                chain.render(recipes[i], source, region, scratch, {outputs.data(), outputs.size()});
              }
            }};
  ImageBatch batch{std::move(views), std::move(shapes), pool.start(std::move(loop)), [] {}, {}};
  if (fetched) {
    batch.await_sources = [fetched] { fetched->await(); };
    batch.interest = {nullptr, [fetched](void*) { fetched->is_abandoned = true; }};
  }
  return batch;
}

}  // namespace ringloader
