// The few types and calls of the CUDA driver that pinning uses.
//
// They are declared here so that a build without the toolkit still pins. Where the toolkit is
// installed, tests/cpp/cuda_abi_test.cpp holds each of them against its cuda.h.
#pragma once

#include <cstddef>

struct CUctx_st;    // NOLINT(readability-identifier-naming)
struct CUevent_st;  // NOLINT(readability-identifier-naming)

namespace ringloader::cuda_abi {

using Result = unsigned;
using Context = CUctx_st*;
using Event = CUevent_st*;

constexpr Result kSuccess = 0;
constexpr Result kNotReady = 600;
constexpr unsigned kPortableAndMapped = 3;  // As the memory of torch's pinned allocator is.
constexpr unsigned kDisableTiming = 2;

/// Our name, the exported symbol, and the parameters.
#define RINGLOADER_CUDA_CALLS(CALL)                                     \
  CALL(init, cuInit, unsigned)                                          \
  CALL(error_name, cuGetErrorName, Result, const char**)                \
  CALL(device_count, cuDeviceGetCount, int*)                            \
  CALL(device, cuDeviceGet, int*, int)                                  \
  CALL(context_state, cuDevicePrimaryCtxGetState, int, unsigned*, int*) \
  CALL(retain_context, cuDevicePrimaryCtxRetain, Context*, int)         \
  CALL(push_context, cuCtxPushCurrent_v2, Context)                      \
  CALL(pop_context, cuCtxPopCurrent_v2, Context*)                       \
  CALL(pin, cuMemHostRegister_v2, void*, std::size_t, unsigned)         \
  CALL(unpin, cuMemHostUnregister, void*)                               \
  CALL(create_event, cuEventCreate, Event*, unsigned)                   \
  CALL(record_event, cuCtxRecordEvent, Context, Event)                  \
  CALL(query_event, cuEventQuery, Event)                                \
  CALL(destroy_event, cuEventDestroy_v2, Event)

}  // namespace ringloader::cuda_abi
