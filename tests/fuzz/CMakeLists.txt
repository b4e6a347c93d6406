# Only what the decoder needs, as the whole engine is slow to build with coverage.
file(GLOB baseline_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/image/baseline/*.cpp)
set(other_sources bmp decode fallback jpeg jpeg_probe netpbm pixels png png_probe webp)
list(TRANSFORM other_sources REPLACE .+ ${PROJECT_SOURCE_DIR}/src/image/\\0.cpp)
add_executable(fuzz_jpeg jpeg.cpp ../cpp/baseline_check.cpp ../cpp/test_images.cpp
               ${baseline_sources} ${other_sources})
target_include_directories(fuzz_jpeg PRIVATE ../cpp)
target_link_libraries(fuzz_jpeg PRIVATE ringloader_flags deps::hwy deps::jpeg deps::png deps::z
                      deps::webp deps::webpdemux)
target_link_options(fuzz_jpeg PRIVATE -fsanitize=fuzzer)
# Tracing comparisons would take nearly all the time in the decoder's loops.
set_source_files_properties(${baseline_sources} ${PROJECT_SOURCE_DIR}/src/image/jpeg_probe.cpp
  PROPERTIES COMPILE_OPTIONS "-fsanitize=fuzzer-no-link;-fno-sanitize-coverage=trace-cmp")

add_executable(fuzz_tar tar.cpp ${PROJECT_SOURCE_DIR}/src/io/tar.cpp)
target_link_libraries(fuzz_tar PRIVATE ringloader_flags)
target_compile_options(fuzz_tar PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(fuzz_tar PRIVATE -fsanitize=fuzzer)
