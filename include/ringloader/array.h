// The core's stand-in for a tensor.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ringloader/detail/export.h"

namespace ringloader {

enum class DType : std::uint8_t {
  boolean,
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

/// Copies share the memory. In a batch it is dense, and yours until the last copy of `owner` is
/// gone, which may be on any thread and after the loader is.
struct Array {
  void* data = nullptr;
  DType dtype = DType::uint8;
  std::vector<std::int64_t> shape = {};
  std::shared_ptr<const void> owner = {};  ///< Keeps `data` alive. Empty if something else does.
  std::vector<std::int64_t> strides = {};  ///< In elements. Empty if it is dense.
  bool is_pinned = false;                  ///< Set in batches, and ignored elsewhere.
};

/// The fields of a sample or of a batch.
using Arrays = std::vector<Array>;

}  // namespace ringloader
