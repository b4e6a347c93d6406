// The two kinds of batch that are made from arrays: rows as they are, and augmented images.
#pragma once

#include <functional>
#include <vector>

#include "augment/chain.h"
#include "pipeline/pool.h"
#include "pipeline/rows.h"
#include "pipeline/snapshot.h"
#include "ring/ring.h"

namespace ringloader {

/// Memory for one field of a batch. A small field stays out of the ring: slots are whole pages, and
/// people keep thousands of batches of labels.
class Field {
 public:
  explicit Field(std::size_t bytes);  ///< On the heap, whatever its size.
  Field(std::size_t bytes, Ring& ring);
  Field(std::size_t rows, std::size_t row_bytes, Ring& ring);
  explicit Field(Lease lease) : data_(lease.bytes().data()), lease_(std::move(lease)) {}

  [[nodiscard]] std::byte* data() const { return data_; }

  /// Call once it is written, before it is given to the user.
  void hand_over() const;

  static constexpr std::size_t kSmallestInRing = std::size_t{64} << 10;

 private:
  std::byte* data_ = nullptr;
  Lease lease_;
  std::shared_ptr<void> heap_;
};

/// The arrays that it reads must outlive `work`.
struct MemoryBatch {
  Field field;
  std::vector<std::int64_t> shape;
  RunningLoop work;
};

/// `rows` are resolved. With `from_disk`, the array is a mapped file, whose rows are slow to come.
MemoryBatch start_gather(const Rows& source, std::vector<std::int64_t> rows, bool from_disk,
                         Ring& ring, Pool& pool);

/// Likewise, of the array as it is in the snapshot.
MemoryBatch start_gather(const Rows& source, std::span<const std::int64_t> rows,
                         const Snapshot::Use& snapshot, Ring& ring, Pool& pool);

struct ArrayImage {
  const Rows* source = nullptr;
  std::int64_t row = 0;  ///< Resolved.
  const Chain* chain = nullptr;
  bool is_in_snapshot = false;
};

/// The arrays and chains that it reads must outlive `work`.
struct ImageBatch {
  std::vector<Field> views;
  std::vector<std::vector<std::int64_t>> shapes;
  RunningLoop work;
  std::function<void()> await_sources;  ///< If they come from a snapshot. `work` does that too.
  std::shared_ptr<void> interest;  ///< It ends before `work`, so that no thread goes on waiting.
};

/// Draws for all `images` (not empty) before it returns. Their chains have views of the same types.
/// Throws what a transform throws, or UnsuitableImage if sizes differ; `stream` is then unchanged.
ImageBatch start_images(std::vector<ArrayImage> images, Stream& stream, const TorchMath& torch_math,
                        Ring& ring, Pool& pool, const Snapshot::Use& snapshot = nullptr);

}  // namespace ringloader
