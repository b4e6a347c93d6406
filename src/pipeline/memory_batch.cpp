#include "pipeline/memory_batch.h"

#include <algorithm>
#include <new>

namespace ringloader {
namespace {

std::size_t checked_product(std::size_t count, std::size_t bytes) {
  std::size_t total = 0;
  if (__builtin_mul_overflow(count, bytes, &total)) throw std::bad_alloc();
  return total;
}

std::vector<Recipes> draw_all(std::span<const ArrayImage> images, Stream& stream,
                              const Oracle& oracle) {
  std::vector<Recipes> all;
  all.reserve(images.size());
  Stream working = stream;
  for (const ArrayImage& image : images) {
    all.push_back(image.chain->draw(image.source->image_size(), working, oracle, stream));
    if (!std::ranges::equal(all.back(), all.front(), {}, &Recipe::size, &Recipe::size)) {
      throw UnsuitableImage("the images come out at different sizes");
    }
  }
  stream = working;
  return all;
}

}  // namespace

Field::Field(std::size_t bytes, Ring& ring) {
  if (bytes >= kSmallestInRing) {
    *this = Field(ring.acquire(bytes));
    return;
  }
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
  std::vector<std::int64_t> shape{static_cast<std::int64_t>(count)};
  for (const Dimension dimension : source.row_dimensions()) shape.push_back(dimension.length);
  Field field(count, row_bytes, ring);

  constexpr std::size_t kPage = 4096;
  Loop loop{count, from_disk ? row_bytes + kPage : row_bytes,
            [&source, rows = std::move(rows), field](std::size_t begin, std::size_t end, Scratch&) {
              source.gather(std::span(rows).subspan(begin, end - begin),
                            field.data() + begin * source.row_bytes());
            }};
  return {std::move(field), std::move(shape), pool.start(std::move(loop))};
}

ImageBatch start_images(std::vector<ArrayImage> images, Stream& stream, const Oracle& oracle,
                        Ring& ring, Pool& pool) {
  std::vector<Recipes> recipes = draw_all(images, stream, oracle);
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
            [images = std::move(images), recipes = std::move(recipes), views](
                std::size_t begin, std::size_t end, Scratch& scratch) mutable {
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
  return {std::move(views), std::move(shapes), pool.start(std::move(loop))};
}

}  // namespace ringloader
