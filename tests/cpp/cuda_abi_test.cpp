// Holds our declarations of the driver's calls against the toolkit's.
#include <gtest/gtest.h>

#ifdef RINGLOADER_HAS_CUDA_H
#include <cuda.h>
#endif

#include <type_traits>

#include "ring/cuda_abi.h"

namespace ringloader::cuda_abi {
namespace {

#if defined(RINGLOADER_HAS_CUDA_H) && CUDA_VERSION >= 12050

/// CUresult is an enumeration, which is passed as its underlying type.
template <typename T>
using AsPassed =
    std::conditional_t<std::is_same_v<T, CUresult>, std::underlying_type_t<CUresult>, T>;

template <typename Returned, typename... Parameters>
auto as_called(Returned (*)(Parameters...)) -> AsPassed<Returned> (*)(AsPassed<Parameters>...);

TEST(CudaAbi, EqualsTheToolkits) {
#define RINGLOADER_COMPARE(member, symbol, ...) \
  EXPECT_TRUE((std::is_same_v<decltype(as_called(symbol)), Result (*)(__VA_ARGS__)>)) << #symbol;
  RINGLOADER_CUDA_CALLS(RINGLOADER_COMPARE)
  EXPECT_EQ(kSuccess, CUDA_SUCCESS);
  EXPECT_EQ(kNotReady, CUDA_ERROR_NOT_READY);
  EXPECT_EQ(kPortableAndMapped, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  EXPECT_EQ(kDisableTiming, CU_EVENT_DISABLE_TIMING);
}

#else

TEST(CudaAbi, EqualsTheToolkits) { GTEST_SKIP() << "there is no cuda.h of 12.5 or later"; }

#endif

}  // namespace
}  // namespace ringloader::cuda_abi
