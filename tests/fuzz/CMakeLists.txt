# Only what the decoder needs, as the whole engine is slow to build with coverage.
file(GLOB jpeg_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/image/jpeg/*.cpp)
set(other_sources bmp decode fallback libjpeg jpeg_probe tiff netpbm pixels png png_plain png_probe webp)
list(TRANSFORM other_sources REPLACE .+ ${PROJECT_SOURCE_DIR}/src/image/\\0.cpp)
add_library(fuzzed_decoders STATIC ${jpeg_sources} ${other_sources})
target_link_libraries(fuzzed_decoders PUBLIC ringloader_flags deps::hwy deps::jpeg deps::png deps::z
                      deps::deflate deps::webp deps::webpdemux)

# Each of Highway's targets takes long to build. This leaves AVX3_DL, AVX2 and the baseline.
target_compile_definitions(fuzzed_decoders PRIVATE HWY_DISABLED_TARGETS=0x1958)

add_executable(fuzz_jpeg jpeg.cpp ../cpp/jpeg_check.cpp ../cpp/test_images.cpp)
target_include_directories(fuzz_jpeg PRIVATE ../cpp)
target_link_libraries(fuzz_jpeg PRIVATE fuzzed_decoders)
target_link_options(fuzz_jpeg PRIVATE -fsanitize=fuzzer)
# Tracing comparisons would take nearly all the time in the decoder's loops.
set_source_files_properties(${jpeg_sources} ${PROJECT_SOURCE_DIR}/src/image/jpeg_probe.cpp
  PROPERTIES COMPILE_OPTIONS "-fsanitize=fuzzer-no-link;-fno-sanitize-coverage=trace-cmp")

add_executable(fuzz_bitmaps bitmaps.cpp)
target_link_libraries(fuzz_bitmaps PRIVATE fuzzed_decoders)
target_link_options(fuzz_bitmaps PRIVATE -fsanitize=fuzzer)
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/image/bmp.cpp
  ${PROJECT_SOURCE_DIR}/src/image/netpbm.cpp PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)

add_executable(fuzz_metadata metadata.cpp ${PROJECT_SOURCE_DIR}/src/image/orientation.cpp)
add_executable(fuzz_index index.cpp ../cpp/test_images.cpp ${PROJECT_SOURCE_DIR}/src/io/file.cpp
               ${PROJECT_SOURCE_DIR}/src/io/digest.cpp
               ${PROJECT_SOURCE_DIR}/src/io/digest_avx2.cpp
               ${PROJECT_SOURCE_DIR}/src/cache/index_folder.cpp)
foreach(fuzzer fuzz_metadata fuzz_index)
  target_include_directories(${fuzzer} PRIVATE ../cpp ${RINGLOADER_xxhash_INCLUDE})
  target_link_libraries(${fuzzer} PRIVATE fuzzed_decoders)
  target_compile_options(${fuzzer} PRIVATE -fsanitize=fuzzer-no-link)
  target_link_options(${fuzzer} PRIVATE -fsanitize=fuzzer)
endforeach()

add_executable(fuzz_tar tar.cpp ${PROJECT_SOURCE_DIR}/src/io/tar.cpp)
target_link_libraries(fuzz_tar PRIVATE ringloader_flags)
target_compile_options(fuzz_tar PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(fuzz_tar PRIVATE -fsanitize=fuzzer)
