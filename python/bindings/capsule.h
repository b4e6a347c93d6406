// Hands memory to torch as a DLPack capsule. The tensor is no view, and freeing it needs no GIL.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <span>

#include "bindings.h"
#include "pipeline/memory_batch.h"

namespace ringloader::python {

/// DLPack's type code, and the width in bits.
using ElementType = std::pair<std::uint8_t, std::uint8_t>;

/// A dense tensor at the start of the field, which it keeps.
nb::object to_dlpack(Field field, std::span<const std::int64_t> shape, ElementType type);

}  // namespace ringloader::python
