find_package(GTest REQUIRED)

add_library(ringloader_test_images STATIC test_images.cpp jpeg_check.cpp)
target_include_directories(ringloader_test_images PUBLIC .)
target_link_libraries(ringloader_test_images PUBLIC ringloader_engine
                      PRIVATE deps::jpeg deps::png deps::webp)

# For clang-tidy. `make fuzz` builds them.
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ../fuzz/jpeg.cpp ../fuzz/tar.cpp
            ../fuzz/bitmaps.cpp ../fuzz/index.cpp ../fuzz/metadata.cpp)
target_link_libraries(fuzz_sources PRIVATE ringloader_test_images)

add_library(cuda_stand_in SHARED cuda_stand_in.cpp)
target_link_libraries(cuda_stand_in PRIVATE ringloader_flags)
target_compile_definitions(cuda_stand_in INTERFACE
                           RINGLOADER_CUDA_STAND_IN="$<TARGET_FILE_NAME:cuda_stand_in>")

set(ring_test_sources ring_test.cpp pinning_test.cpp cuda_abi_test.cpp)
add_executable(ring_tests ${ring_test_sources})
target_link_libraries(ring_tests PRIVATE ringloader_ring cuda_stand_in GTest::gtest_main)

find_path(RINGLOADER_CUDA_INCLUDE cuda.h PATHS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include
          NO_CMAKE_FIND_ROOT_PATH)
if(RINGLOADER_CUDA_INCLUDE)
  target_include_directories(ring_tests SYSTEM PRIVATE ${RINGLOADER_CUDA_INCLUDE})
  target_compile_definitions(ring_tests PRIVATE RINGLOADER_HAS_CUDA_H)
endif()

# These and the ring's also run under ThreadSanitizer.
set(pipeline_test_sources pipeline_test.cpp memory_batch_test.cpp task_runner_test.cpp)
add_executable(pipeline_tests ${pipeline_test_sources})
target_link_libraries(pipeline_tests PRIVATE ringloader_test_images GTest::gtest_main)
target_link_options(pipeline_tests PRIVATE LINKER:--wrap=close)  # See pipeline_test.cpp.

file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(REMOVE_ITEM test_sources ${ring_test_sources} ${pipeline_test_sources} torch_test.cpp)
add_executable(core_tests ${test_sources})
target_link_libraries(core_tests PRIVATE ringloader_test_images ringloader::core cuda_stand_in
                      deps::z GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(ring_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
gtest_discover_tests(pipeline_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
gtest_discover_tests(core_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

if(RINGLOADER_TORCH_TESTS)
  add_executable(torch_tests torch_test.cpp)
  target_link_libraries(torch_tests PRIVATE ringloader::torch ringloader_flags GTest::gtest_main)
  add_test(NAME torch_tests COMMAND torch_tests)  # In one go, as libtorch is slow to load.
  set_tests_properties(torch_tests PROPERTIES TIMEOUT 300)

  add_executable(dump_batches dump_batches.cpp)
  target_link_libraries(dump_batches PRIVATE ringloader::torch ringloader_flags)
endif()
