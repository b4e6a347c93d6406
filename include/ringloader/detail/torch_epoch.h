// Hands the core's batches out as tensors: pinned, or on a device.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>

#include <map>
#include <mutex>

#include "ringloader/detail/tensors.h"
#include "ringloader/detail/torch_hooks.h"

namespace ringloader::detail {

/// One for all loaders, since torch keeps the freed memory of each stream apart.
inline c10::Stream side_stream(at::Device device) {
  static std::mutex lock;
  static std::map<c10::DeviceIndex, c10::Stream> streams;
  const std::scoped_lock guard(lock);
  if (!streams.contains(device.index())) {
    const c10::impl::VirtualGuardImpl cuda(device.type());
    streams.emplace(device.index(), cuda.getStreamFromGlobalPool(device));
  }
  return streams.at(device.index());
}

/// `Batch` is made from a vector of tensors.
template <typename Batch>
class TorchEpoch {
 public:
  /// A CUDA `device` has an index, and `pins` is then true.
  TorchEpoch(Epoch core, bool pins, std::optional<at::Device> device)
      : core_(std::move(core)), pins_(pins), device_(device) {}

  [[nodiscard]] std::size_t remaining() const { return core_.remaining() + (ahead_ ? 1 : 0); }

  Batch next() {
    if (!device_ || !device_->is_cuda()) return Batch(take(false));
    const c10::DeviceGuard on_device(*device_);  // Or the current one would get a context too.
    const c10::Stream consumer = current_cuda_stream();
    if (is_capturing(consumer)) {
      throw std::logic_error("a batch cannot be copied to a device while a CUDA graph is captured");
    }
    Copy copy = ahead_ ? std::move(*ahead_) : start_copy();
    ahead_.reset();
    core_.hand_out();
    if (copy.error) std::rethrow_exception(copy.error);
    copy.done.block(consumer);
    for (const at::Tensor& tensor : copy.tensors) tensor.record_stream(consumer);
    if (core_.remaining() > 0 && core_.is_ready()) ahead_ = start_copy();
    return Batch(std::move(copy.tensors));
  }

 private:
  struct Copy {
    std::vector<at::Tensor> tensors = {};
    c10::Event done{at::kCUDA};
    std::exception_ptr error = {};
  };

  std::vector<at::Tensor> take(bool is_early) {
    std::vector<at::Tensor> tensors;
    for (Array& array : core_.next(is_early)) {
      at::Tensor tensor = to_tensor(std::move(array));
      if (pins_) tensor = tensor.pin_memory();
      if (device_ && !device_->is_cuda()) tensor = tensor.to(*device_);
      tensors.push_back(std::move(tensor));
    }
    return tensors;
  }

  Copy start_copy() {
    const c10::InferenceMode for_any_use(false);  // The batch may be asked for in another mode.
    Copy copy;
    try {
      copy.tensors = take(true);
      const c10::Stream stream = side_stream(device_.value_or(at::kCUDA));
      const c10::StreamGuard guard(stream);
      for (at::Tensor& tensor : copy.tensors) {
        tensor = tensor.to(stream.device(), /*non_blocking=*/true);
      }
      copy.done.record(stream);
    } catch (...) {
      copy.error = std::current_exception();
    }
    return copy;
  }

  Epoch core_;
  bool pins_;
  std::optional<at::Device> device_;
  std::optional<Copy> ahead_;
};

}  // namespace ringloader::detail
