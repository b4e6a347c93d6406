// Datasets that lie in memory.
#include <algorithm>
#include <deque>

#include "api/arrays.h"
#include "api/chain.h"
#include "api/source.h"

namespace ringloader {
namespace detail {
namespace {

std::size_t count_rows(const Arrays& arrays) {
  if (arrays.empty()) throw std::invalid_argument("a dataset needs at least one array");
  for (const Array& array : arrays) {
    if (array.shape.empty() || array.shape[0] != arrays[0].shape[0]) {
      throw std::invalid_argument("each array needs a row for each sample, but one is " +
                                  describe(array.dtype, array.shape) + " and the first " +
                                  describe(arrays[0].dtype, arrays[0].shape));
    }
  }
  return arrays[0].shape[0];
}

/// The arrays as one epoch reads them.
struct Table {
  Table(Arrays given, std::optional<transforms::Transform> for_images)
      : size(count_rows(given)), arrays(std::move(given)), transform(std::move(for_images)) {
    for (const Array& array : arrays) {
      std::vector<Dimension> axes = dimensions_of(array);
      if (transform && rows.empty()) {
        const bool fits = array.dtype == DType::uint8 && axes.size() == 4 &&
                          (axes[1].length == 1 || axes[1].length == 3) && axes[2].length > 0 &&
                          axes[3].length > 0;
        if (!fits) {
          throw std::invalid_argument(
              "images should be uint8 [samples, 1 or 3, rows, columns], but are " +
              describe(array.dtype, array.shape));
        }
        make_chain(*transform, static_cast<int>(axes[1].length));
        std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
      }
      rows.emplace_back(static_cast<const std::byte*>(array.data), axes, size_of(array.dtype));
    }
  }

  std::size_t size;
  Arrays arrays;
  std::optional<transforms::Transform> transform;
  std::vector<Rows> rows;
};

class ArrayExecutor final : public BatchExecutor {
 public:
  ArrayExecutor(Table table, Resources& resources, std::vector<Stream> streams)
      : table_(std::move(table)),
        resources_(resources),
        // The consumer helps with a batch that it waits for.
        pool_(resources.pool_of(
            std::max<int>(resources.threads - 1, resources.options.prefetch > 0))),
        streams_(std::move(streams)) {
    if (table_.transform) {
      chain_ = make_chain(*table_.transform, static_cast<int>(table_.arrays[0].shape[1]),
                          resources.hooks, resources.options.pillow);
    }
  }

  [[nodiscard]] std::size_t window() const override { return resources_.options.prefetch; }

  void submit(Indices indices, std::size_t stream) override {
    Order& order = orders_.emplace_back();
    try {
      for (const Rows& rows : table_.rows) {
        order.fields.push_back(chain_ && order.fields.empty()
                                   ? start_transformed(chain_->chain, indices, streams_[stream])
                                   : start_gather(rows, indices, false, *resources_.ring, pool_));
      }
    } catch (const std::runtime_error& error) {
      const std::string sample = "sample " + std::to_string(indices.front());
      order.error = std::make_exception_ptr(Error(sample + ": " + error.what() + "."));
    } catch (const std::exception&) {
      order.error = std::current_exception();
    }
    order.drawn = streams_[stream].position();
  }

  bool is_ready() override { return true; }

  Made take() override {
    Order order = std::move(orders_.front());
    orders_.pop_front();
    drawn = order.drawn;
    if (order.error) std::rethrow_exception(order.error);
    Made made;
    for (MemoryBatch& batch : order.fields) {
      const std::size_t at = made.fields.size();
      const DType dtype = chain_ && at == 0 ? chain_->dtype : table_.arrays[at].dtype;
      batch.work.finish();
      made.fields.push_back(hand_over(std::move(batch.field), dtype, std::move(batch.shape)));
    }
    return made;
  }

 private:
  struct Order {
    std::vector<MemoryBatch> fields;
    std::exception_ptr error;
    Stream::Position drawn;
  };

  MemoryBatch start_transformed(const Chain& chain, const Indices& indices, Stream& stream) {
    std::vector<ArrayImage> images;
    images.reserve(indices.size());
    for (const std::int64_t index : indices) images.push_back({table_.rows.data(), index, &chain});
    ImageBatch batch = start_images(std::move(images), stream, torch_math_of(resources_.hooks),
                                    *resources_.ring, pool_);
    return {std::move(batch.views[0]), std::move(batch.shapes[0]), std::move(batch.work)};
  }

  const Table table_;
  Resources& resources_;
  Pool& pool_;
  std::vector<Stream> streams_;
  std::optional<TypedChain> chain_;
  std::deque<Order> orders_;  ///< Last, as their work reads the chain.
};

class ArraySource final : public Source {
 public:
  ArraySource(std::function<Arrays()> arrays, std::optional<transforms::Transform> transform)
      : Source(Table(arrays(), transform).size),
        arrays_(std::move(arrays)),
        transform_(std::move(transform)) {}

  std::unique_ptr<BatchExecutor> executor(Resources& resources,
                                          std::vector<Stream> streams) const override {
    Table table(arrays_(), transform_);
    if (table.size != size()) {
      throw std::invalid_argument("the dataset was made with " + std::to_string(size()) +
                                  " rows, but its tensors now have " + std::to_string(table.size));
    }
    return std::make_unique<ArrayExecutor>(std::move(table), resources, std::move(streams));
  }

 private:
  std::function<Arrays()> arrays_;
  std::optional<transforms::Transform> transform_;
};

}  // namespace

Dataset live_arrays(std::function<Arrays()> arrays,
                    std::optional<transforms::Transform> transform) {
  return Dataset(std::make_shared<ArraySource>(std::move(arrays), std::move(transform)));
}

}  // namespace detail

Dataset array_dataset(Arrays arrays) {
  return detail::live_arrays([arrays = std::move(arrays)] { return arrays; }, {});
}

Dataset image_arrays(Arrays arrays, const transforms::Transform& transform) {
  return detail::live_arrays([arrays = std::move(arrays)] { return arrays; }, transform);
}

}  // namespace ringloader
