#include "deferred/deferred_image.h"

#include <algorithm>
#include <stdexcept>

#include "io/heap.h"

namespace ringloader {
namespace {

bool is_far_too_large(const Buffer& buffer, std::size_t bytes) {
  return buffer.capacity() > 4 * bytes + (std::size_t{64} << 10);
}

std::size_t bytes_for(Size size) { return whole_vectors(size.width) * size.height * sizeof(Pixel); }

/// Buffers for later images, since to fill new pages costs more than a kernel. A worker's `malloc`
/// keeps freed memory itself, so there this stays empty.
class SpareBuffers {
 public:
  static SpareBuffers& of_this_thread() {
    thread_local SpareBuffers spare;
    return spare;
  }

  std::shared_ptr<Buffer> take(std::size_t bytes) {
    const auto fits = std::find_if(buffers_.rbegin(), buffers_.rend(), [=](const Buffer& buffer) {
      return buffer.capacity() >= bytes && !is_far_too_large(buffer, bytes);
    });
    auto taken = std::make_shared<Borrowed>();
    if (fits != buffers_.rend()) {
      taken->buffer = std::move(*fits);
      buffers_.erase(std::next(fits).base());
    }
    return {taken, &taken->buffer};
  }

  void clear() { buffers_.clear(); }

 private:
  static constexpr std::size_t kMost = 16;
  static constexpr std::size_t kMostBytes = std::size_t{32} << 20;

  struct Borrowed {
    Borrowed() = default;
    ~Borrowed() { of_this_thread().add(std::move(buffer)); }
    Borrowed(const Borrowed&) = delete;
    Borrowed& operator=(const Borrowed&) = delete;
    Buffer buffer;
  };

  void add(Buffer buffer) noexcept {
    if (buffer.capacity() == 0 || keeps_freed_memory) return;
    buffers_.push_back(std::move(buffer));
    std::size_t bytes = 0;
    for (const Buffer& each : buffers_) bytes += each.capacity();
    for (; buffers_.size() == kMost || bytes > kMostBytes; buffers_.erase(buffers_.begin())) {
      bytes -= buffers_.front().capacity();
    }
  }

  boost::container::small_vector<Buffer, kMost> buffers_;
};

}  // namespace

Rendered Rendered::blank(Rect rect) {
  std::shared_ptr<Buffer> memory = SpareBuffers::of_this_thread().take(bytes_for(rect.size()));
  const View view = make_image(*memory, rect.size());
  return {std::move(memory), view, rect};
}

bool Rendered::covers(Rect wanted) const {
  return rect.rows.begin <= wanted.rows.begin && wanted.rows.end <= rect.rows.end &&
         rect.columns.begin <= wanted.columns.begin && wanted.columns.end <= rect.columns.end;
}

Rendered Rendered::part(Rect wanted) const {
  const Rect inside{wanted.rows.shifted(-rect.rows.begin),
                    wanted.columns.shifted(-rect.columns.begin)};
  return {memory, view.part(inside), wanted};
}

Renderer& Renderer::of_this_thread() {
  thread_local Renderer renderer;
  return renderer;
}

Rendered Renderer::keep(View view, Rect rect, const Rendered& input) {
  Buffer* const holder = workspace.scratch.holder_of(view);
  if (holder == nullptr) return {input.memory, view, rect};
  if (is_far_too_large(*holder, bytes_for(view.size))) {
    Rendered copy = Rendered::blank(rect);
    copy_pixels(view, copy.view);
    return copy;
  }
  std::shared_ptr<Buffer> memory = SpareBuffers::of_this_thread().take(holder->bytes().size());
  std::swap(*memory, *holder);
  return {std::move(memory), view, rect};
}

void Renderer::free_memory() {
  std::destroy_at(&workspace);
  std::construct_at(&workspace);
  SpareBuffers::of_this_thread().clear();
}

DeferredImage::DeferredImage(Size size, int depth, Compute compute, Lineage lineage)
    : size_(size), depth_(depth), lineage_(std::move(lineage)), compute_(std::move(compute)) {
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kLongestSide) {
    throw std::invalid_argument("an image of size " + to_string(size) + " cannot be deferred");
  }
}

Deferred DeferredImage::without_memory(Size size, Compute compute, Lineage lineage) {
  auto image = std::make_shared<DeferredImage>(size, 0, std::move(compute), std::move(lineage));
  image->remembers_ = false;
  return image;
}

Rendered DeferredImage::render(Rect wanted) {
  if (!remembers_) return compute_(wanted).part(wanted);
  const std::scoped_lock guard(lock_);
  if (!known_.covers(wanted)) {
    // After a second part, more are likely to be wanted.
    known_ = compute_(known_.memory ? Rect::whole(size_) : wanted);
    if (known_.rect.size() == size_) {
      compute_ = nullptr;
      depth_ = 0;
    }
  }
  return known_.part(wanted);
}

}  // namespace ringloader
