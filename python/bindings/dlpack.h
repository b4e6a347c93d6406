// Hands memory to torch as a DLPack capsule. The tensor is no view, and freeing it needs no GIL.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <span>

#include "bindings.h"
#include "ring/ring.h"

namespace ringloader::python {

/// DLPack's type code, and the width in bits.
using ElementType = std::pair<std::uint8_t, std::uint8_t>;

/// A dense tensor at the start of the lease, which it keeps.
nb::object to_dlpack(Lease lease, std::span<const std::int64_t> shape, ElementType type);

}  // namespace ringloader::python
