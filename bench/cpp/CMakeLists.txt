find_package(benchmark REQUIRED)

file(GLOB benchmark_sources CONFIGURE_DEPENDS *.cpp)
add_executable(micro_benchmarks ${benchmark_sources})
target_link_libraries(micro_benchmarks PRIVATE ringloader_core ringloader_test_images
                      benchmark::benchmark_main)
