// The loader for libtorch. It is all in headers, so one installation serves many releases of it.
#pragma once

#include "ringloader/detail/torch_datasets.h"
#include "ringloader/detail/torch_epoch.h"
#include "ringloader/loader.h"

namespace ringloader {

/// A sample's first field is `data`, and its second, if it has one, `target`. The tensors and their
/// views are yours for as long as you hold them.
struct TensorBatch : torch::data::Example<> {
  TensorBatch() = default;
  explicit TensorBatch(std::vector<at::Tensor> fields) {
    if (!fields.empty()) data = std::move(fields[0]);
    if (fields.size() > 1) target = std::move(fields[1]);
    if (fields.size() > 2) others.assign(fields.begin() + 2, fields.end());
  }

  std::vector<at::Tensor> others;
};

/// Sample `i` is row `i` of each tensor. They must not change during an epoch.
inline Dataset tensor_dataset(const std::vector<at::Tensor>& tensors) {
  return detail::live_arrays([=] { return detail::to_arrays(tensors); }, {});
}

/// As `tensor_dataset`, but the first tensor holds images to transform: uint8 by sample, 1 or 3
/// channels, row and column, with any strides.
inline Dataset image_tensors(const std::vector<at::Tensor>& tensors,
                             const transforms::Transform& transform) {
  return detail::live_arrays([=] { return detail::to_arrays(tensors); }, transform);
}

/// `sample(index)` returns a tensor or a number, or an Example, pair, tuple or vector of those. It
/// is called on the loader's threads, several at once.
template <std::invocable<std::size_t> Function>
Dataset function_dataset(std::size_t size, Function sample) {
  return sample_function(
      size, [sample = std::make_shared<Function>(std::move(sample))](std::size_t index) {
        return detail::to_arrays((*sample)(index));
      });
}

/// `for (auto& batch : loader)` runs an epoch. One thread at a time may use it and its iterators.
class DataLoader {
 public:
  /// With a `device`, batches arrive there. To a GPU they are copied ahead on a side stream, and
  /// the current stream is ordered after the copy. Throws std::invalid_argument for a bad option.
  explicit DataLoader(const Dataset& dataset, Options options = {},
                      std::optional<at::Device> device = {})
      : device_(checked(device)),
        pins_(settle_pinning(options, device_)),
        core_(dataset, options, detail::torch_hooks(options.cuda_device)) {}

  /// Any map dataset of torch::data. No `Stack` is needed. It gets one thread unless `options` ask
  /// for more, as each works on its own copy, and copies of a random engine draw alike.
  template <detail::MapDataset D>
  explicit DataLoader(D dataset, Options options = {}, std::optional<at::Device> device = {})
      : DataLoader(detail::adapt(std::move(dataset)), one_thread_by_default(std::move(options)),
                   device) {}

  // These are documented at Loader.
  auto begin() {
    return detail::Iterator(detail::TorchEpoch<TensorBatch>(core_.start(), pins_, device_));
  }
  static std::default_sentinel_t end() { return {}; }
  [[nodiscard]] std::size_t size() const { return core_.size(); }
  [[nodiscard]] std::uint64_t epoch() const { return core_.epoch(); }
  void set_epoch(std::uint64_t epoch) { core_.set_epoch(epoch); }
  [[nodiscard]] std::string state() const { return core_.state(); }
  void load_state(const std::string& state) { core_.load_state(state); }
  [[nodiscard]] std::size_t skipped() const { return core_.skipped(); }
  [[nodiscard]] std::size_t cache_hits() const { return core_.cache_hits(); }

 private:
  static Options one_thread_by_default(Options options) {
    options.threads = options.threads.value_or(1);
    return options;
  }

  static std::optional<at::Device> checked(std::optional<at::Device> device) {
    if (!device || !device->is_cuda()) return device;
    const int count = at::hasCUDA() ? c10::impl::VirtualGuardImpl(at::kCUDA).deviceCount() : 0;
    if (count == 0 || device->index() >= count) {
      throw std::invalid_argument("the device is " + device->str() + ", but libtorch finds " +
                                  std::to_string(count) + " GPUs");
    }
    return detail::current_cuda_stream(device->index()).device();
  }

  /// Whether batches are pinned at all. It leaves in `options` what the core is to pin in place.
  static bool settle_pinning(Options& options, std::optional<at::Device> device) {
    if (!options.on_warning) options.on_warning = [](const std::string& text) { TORCH_WARN(text); };
    const bool to_gpu = device && device->is_cuda();
    const bool wanted = std::exchange(options.pin_memory, false) || to_gpu;
    if (wanted && !at::hasCUDA()) {
      options.on_warning("pin_memory is set, but no GPU is found, so memory is not pinned.");
    }
    if (!wanted || !at::hasCUDA()) return false;
    at::globalContext().lazyInitDevice(at::kCUDA);  // Until then, torch takes nothing for pinned.
    if (to_gpu) options.cuda_device = device->index();
    if (!options.cuda_device) options.cuda_device = detail::current_cuda_stream().device_index();
    options.pin_memory = detail::kKnowsOfCaptures<>;
    return true;
  }

  std::optional<at::Device> device_;
  bool pins_;
  Loader core_;
};

}  // namespace ringloader
