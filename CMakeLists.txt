cmake_minimum_required(VERSION 3.22)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(ringloader VERSION ${version} LANGUAGES CXX)

option(RINGLOADER_CPP "Build the C++ library" ON)
option(RINGLOADER_PYTHON "Build the Python extension" OFF)
option(RINGLOADER_TESTS "Build the C++ tests" OFF)
option(RINGLOADER_TORCH_TESTS "With them, build what needs libtorch" OFF)
option(RINGLOADER_FUZZERS "Build the fuzzers, which need clang" OFF)
option(RINGLOADER_BENCHMARKS "Build the C++ benchmarks" OFF)
option(RINGLOADER_THIS_CPU "Build faster, with kernels for this CPU alone" OFF)
option(RINGLOADER_WERROR "Treat warnings as errors" OFF)
set(RINGLOADER_SANITIZE "" CACHE STRING "What to pass to -fsanitize=, such as address,undefined")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "ringloader needs Linux.")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)

if(RINGLOADER_SANITIZE)
  add_compile_options(-fsanitize=${RINGLOADER_SANITIZE} -fno-sanitize-recover=all -g1
                      -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${RINGLOADER_SANITIZE})
  # oneTBB's flow graph casts each task down after destroying it, to free it.
  set_source_files_properties(src/pipeline/threads.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=vptr)
  if(RINGLOADER_SANITIZE STREQUAL "thread")
    add_compile_definitions(RINGLOADER_WITHOUT_TBB HWY_COMPILE_ONLY_STATIC)
  endif()
endif()

add_library(ringloader_flags INTERFACE)
target_include_directories(ringloader_flags INTERFACE src)
# A contracted multiply-add rounds once where Pillow and torch round twice.
target_compile_options(ringloader_flags INTERFACE -ffp-contract=off -Wall -Wextra
                       $<$<BOOL:${RINGLOADER_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlapping copies in every `"literal" + std::string`.
  target_compile_options(ringloader_flags INTERFACE -Wno-restrict)
endif()

# The ring stands alone, so that it can be built under ThreadSanitizer without TBB.
file(GLOB ring_sources CONFIGURE_DEPENDS src/ring/*.cpp)
add_library(ringloader_ring STATIC ${ring_sources})
target_link_libraries(ringloader_ring PUBLIC ringloader_flags Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(ringloader_ring SYSTEM PUBLIC ${RINGLOADER_BOOST_INCLUDE})

file(GLOB engine_sources CONFIGURE_DEPENDS src/io/*.cpp src/net/*.cpp src/image/*.cpp
     src/image/jpeg/*.cpp src/augment/*.cpp src/cache/*.cpp src/pipeline/*.cpp
     src/deferred/*.cpp)
add_library(ringloader_engine STATIC ${engine_sources})
target_link_libraries(ringloader_engine PUBLIC ringloader_ring
                      PRIVATE deps::tbb deps::hwy deps::jpeg deps::png deps::z deps::deflate
                              deps::webp deps::webpdemux deps::curl deps::crypto deps::pugixml)
if(RINGLOADER_THIS_CPU)
  target_compile_options(ringloader_engine PRIVATE -march=native -DHWY_COMPILE_ONLY_STATIC)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # Highway's bits for AVX10_2, AVX3_SPR, AVX3_ZEN4 and SSSE3, which would only lengthen the build.
  # AddressSanitizer goes without AVX3 and SSE4 too, as other targets have vectors of their widths.
  set(disabled 0x1058)
  if(RINGLOADER_SANITIZE STREQUAL "address,undefined")
    set(disabled 0x1958)
  endif()
  target_compile_definitions(ringloader_engine PRIVATE HWY_DISABLED_TARGETS=${disabled})
  set_source_files_properties(src/io/digest_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
set_source_files_properties(src/cache/cache_keeper.cpp PROPERTIES
                            COMPILE_DEFINITIONS RINGLOADER_VERSION="${PROJECT_VERSION}")
# xxHash is compiled in from its header.
target_include_directories(ringloader_engine SYSTEM PRIVATE ${RINGLOADER_xxhash_INCLUDE})

# Without these, a loop that rounds or selects floats is not vectorised. They change no result.
set_source_files_properties(src/image/blur.cpp src/image/colour.cpp src/image/warp.cpp
                            PROPERTIES COMPILE_OPTIONS "-fno-trapping-math;-fno-math-errno")

if(RINGLOADER_CPP OR RINGLOADER_TESTS)
  include(cmake/Library.cmake)
endif()
if(RINGLOADER_TORCH_TESTS)
  include(cmake/ringloader-torch.cmake)
  # For clang-tidy. The tests build it as a project of its own.
  add_executable(train EXCLUDE_FROM_ALL examples/cpp/train.cpp)
  target_link_libraries(train PRIVATE ringloader::torch ringloader_flags)
endif()
if(RINGLOADER_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(RINGLOADER_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(RINGLOADER_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(RINGLOADER_BENCHMARKS)
  add_subdirectory(bench/cpp)
endif()
