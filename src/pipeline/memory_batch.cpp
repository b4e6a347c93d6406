#include "pipeline/memory_batch.h"

#include <new>
#include <stdexcept>

namespace ringloader {
namespace {

std::size_t checked_product(std::size_t count, std::size_t bytes) {
  std::size_t total = 0;
  if (__builtin_mul_overflow(count, bytes, &total)) throw std::bad_alloc();
  return total;
}

std::vector<Recipe> draw_all(std::span<const ArrayImage> images, Stream& stream,
                             const std::function<float(float)>& exp) {
  std::vector<Recipe> recipes;
  recipes.reserve(images.size());
  ExpAnswers answers;
  Stream working = stream;
  while (recipes.size() < images.size()) {
    const ArrayImage& image = images[recipes.size()];
    const std::uint64_t drawn = working.drawn();
    try {
      recipes.push_back(image.chain->draw(image.source->image_size(), {working, answers}));
    } catch (const NeedsExp& need) {
      answers[need.argument] = exp(need.argument);
      working = stream.advanced_to(drawn);
      continue;
    }
    if (recipes.back().size() != recipes.front().size()) {
      throw UnsuitableImage("the images come out at different sizes");
    }
  }
  stream = working;
  return recipes;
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
  if (lease_ && !(lease_.publish() && lease_.take())) {
    throw std::logic_error("a slot changed hands while it was being filled");
  }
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

MemoryBatch start_images(std::vector<ArrayImage> images, Stream& stream,
                         const std::function<float(float)>& exp, Ring& ring, Pool& pool) {
  std::vector<Recipe> recipes = draw_all(images, stream, exp);
  const std::size_t count = images.size();
  const Size size = recipes.front().size();
  const ValueTable& table = images.front().chain->table;
  const std::size_t bytes = table.bytes_for(size);
  std::vector<std::int64_t> shape{static_cast<std::int64_t>(count), table.channels, size.height,
                                  size.width};
  Field field(count, bytes, ring);

  constexpr std::size_t kCostOfAPixel = 16;
  const std::size_t pixels = std::max(size.area(), images.front().source->image_size().area());
  Loop loop{count, pixels * kCostOfAPixel,
            [images = std::move(images), recipes = std::move(recipes), field, bytes](
                std::size_t begin, std::size_t end, Scratch& scratch) mutable {
              for (std::size_t i = begin; i < end; ++i) {
                if (i + 1 < images.size()) images[i + 1].source->prefetch(images[i + 1].row);
                const Rect region = recipes[i].trace();
                const View source = make_image(scratch.source, region.size());
                unpack(images[i].source->image(images[i].row).from(region), source);
                write_tensor(recipes[i].render(source, scratch), images[i].chain->table,
                             field.data() + i * bytes);
              }
            }};
  return {std::move(field), std::move(shape), pool.start(std::move(loop))};
}

}  // namespace ringloader
