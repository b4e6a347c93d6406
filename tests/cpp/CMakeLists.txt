find_package(GTest REQUIRED)

add_library(ringloader_test_images STATIC test_images.cpp)
target_include_directories(ringloader_test_images PUBLIC .)
target_link_libraries(ringloader_test_images PUBLIC ringloader_core
                      PRIVATE deps::jpeg deps::png deps::webp)

add_executable(ring_tests ring_test.cpp)
target_link_libraries(ring_tests PRIVATE ringloader_ring GTest::gtest_main)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.cpp)
list(FILTER test_sources EXCLUDE REGEX "ring_test.cpp$")
add_executable(core_tests ${test_sources})
target_link_libraries(core_tests PRIVATE ringloader_test_images GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(ring_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
gtest_discover_tests(core_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
