find_package(benchmark REQUIRED)

add_executable(micro_benchmarks kernels.cpp ring.cpp)
target_link_libraries(micro_benchmarks PRIVATE ringloader_engine ringloader_test_images
                      benchmark::benchmark_main)

if(RINGLOADER_TORCH_TESTS)
  add_executable(loader_benchmarks EXCLUDE_FROM_ALL loaders.cpp)
  target_link_libraries(loader_benchmarks PRIVATE ringloader::torch ringloader_flags deps::jpeg)
endif()
