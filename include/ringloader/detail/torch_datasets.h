// Makes a Dataset of one of torch::data's.
#pragma once

#include <torch/data/datasets/base.h>

#include <list>
#include <mutex>

#include "ringloader/dataset.h"
#include "ringloader/detail/tensors.h"

namespace ringloader::detail {

template <typename D>
concept MapDataset = requires(D dataset, c10::ArrayRef<std::size_t> indices) {
  typename D::BatchType;
  dataset.get_batch(indices);
  dataset.size();
};

/// Its `get_batch` is the one that only calls `get`.
template <typename D>
concept GetsSamples =
    std::is_same_v<decltype(&D::get_batch),
                   decltype(&torch::data::datasets::Dataset<typename D::SelfType,
                                                            typename D::ExampleType>::get_batch)>;

/// No two threads use one copy at a time, as with torch::data's workers.
template <typename D>
class Copies {
 public:
  explicit Copies(D original) : original_(std::move(original)) {}

  template <typename Use>
  Arrays with_one(const Use& use) {
    std::list<D> mine;
    std::unique_lock guard(lock_);
    if (idle_.empty()) idle_.push_back(original_);
    mine.splice(mine.begin(), idle_, idle_.begin());
    guard.unlock();
    const auto give_back = [this](std::list<D>* used) {
      const std::scoped_lock again(lock_);
      idle_.splice(idle_.begin(), *used);
    };
    const std::unique_ptr<std::list<D>, decltype(give_back)> loan(&mine, give_back);
    return use(mine.front());
  }

 private:
  D original_;
  std::mutex lock_;
  std::list<D> idle_;
};

/// A batch of torch::data's is its samples, or what a transform has collated of them.
template <typename Batch>
Arrays collated(const Batch& batch) {
  static_assert(!std::is_same_v<Batch, std::vector<at::Tensor>>,
                "a vector of tensors could be samples or fields: return Examples, or a tuple");
  if constexpr (requires { batch.size() + batch.capacity(); }) {
    std::vector<std::vector<at::Tensor>> columns;
    for (const auto& sample : batch) {
      Arrays fields = to_arrays(sample);
      columns.resize(fields.size());
      for (std::size_t i = 0; i < fields.size(); ++i) {
        columns[i].push_back(to_tensor(std::move(fields[i])));
      }
    }
    Arrays fields;
    for (const auto& column : columns) fields.push_back(to_array(at::stack(column)));
    return fields;
  } else {
    return to_arrays(batch);
  }
}

template <MapDataset D>
Dataset adapt(D dataset) {
  const std::optional<std::size_t> size = dataset.size();
  if (!size) throw std::invalid_argument("the dataset has no size, so it cannot be indexed");
  const auto copies = std::make_shared<Copies<D>>(std::move(dataset));
  if constexpr (GetsSamples<D>) {
    return sample_function(*size, [copies](std::size_t index) {
      return copies->with_one([=](D& mine) { return to_arrays(mine.get(index)); });
    });
  } else {
    return batch_function(*size, [copies](std::span<const std::size_t> indices) {
      const c10::ArrayRef request(indices.data(), indices.size());
      return copies->with_one([=](D& mine) { return collated(mine.get_batch(request)); });
    });
  }
}

}  // namespace ringloader::detail
