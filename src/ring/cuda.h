// The CUDA driver, loaded at run time. It knows only primary contexts, which are those that torch
// and the CUDA runtime use.
//
// Not thread-safe. No call may be made while any thread captures a graph. Pinning and unpinning are
// slow, and may wait for the GPU.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "ring/cuda_abi.h"

namespace ringloader {

struct CudaError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Each method throws CudaError.
class Cuda {
 public:
  /// Loads `library` on first use. The result lasts as long as the process.
  static Cuda& of(const std::string& library);

  /// Makes `memory` pinned for all devices, and returns the one whose context it has used. A new
  /// context takes much of a GPU's memory, so as in torch that is `preferred` only if it has one
  /// already, or none has.
  int pin(std::span<std::byte> memory, int preferred);
  void unpin(std::byte* memory, int device);

  /// Stands for all work that had been queued, on any stream of any device, when it was recorded.
  using Fence = std::vector<cuda_abi::Event>;
  Fence record();

  /// Frees the events that have completed.
  bool has_passed(Fence& fence);

 private:
  explicit Cuda(const std::string& library);
  cuda_abi::Context context_of(int ordinal);
  [[nodiscard]] std::vector<int> devices_in_use() const;

  struct Driver;
  std::shared_ptr<const Driver> driver_;
  struct Device {
    int handle = 0;
    cuda_abi::Context context = nullptr;  ///< Retained at first need, since that creates it.
  };
  std::vector<Device> devices_;
};

}  // namespace ringloader
