#pragma once

#include <dlpack/dlpack.h>

#include <array>
#include <cstdint>

#include "bindings.h"

namespace ringloader::python {

/// DLPackExchangeAPI of DLPack 1.3, which Debian's dlpack.h lacks. It describes a tensor without
/// allocating anything.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* older_api;
  std::array<void*, 3> unused;
  int (*describe)(void* object, DLTensor* out);
};

/// Null if `capsule` is None, as with an older torch.
inline const ExchangeApi* exchange_api(nb::handle capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return api->major_version == 1 && api->describe != nullptr ? api : nullptr;
}

}  // namespace ringloader::python
