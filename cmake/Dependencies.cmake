# Finds the libraries that the core needs. If some are missing, one error names all the packages.

find_package(Threads REQUIRED)

set(missing_apt "")
set(missing_conda "")

# Defines deps::<library>.
macro(ringloader_find library header apt conda)
  find_path(RINGLOADER_${library}_INCLUDE ${header})
  find_library(RINGLOADER_${library}_LIBRARY ${library})
  if(RINGLOADER_${library}_INCLUDE AND RINGLOADER_${library}_LIBRARY)
    add_library(deps::${library} UNKNOWN IMPORTED)
    set_target_properties(deps::${library} PROPERTIES
      IMPORTED_LOCATION ${RINGLOADER_${library}_LIBRARY}
      INTERFACE_INCLUDE_DIRECTORIES ${RINGLOADER_${library}_INCLUDE})
  else()
    list(APPEND missing_apt ${apt})
    list(APPEND missing_conda ${conda})
  endif()
endmacro()

ringloader_find(tbb oneapi/tbb/flow_graph.h libtbb-dev tbb-devel)
ringloader_find(hwy hwy/highway.h libhwy-dev libhwy)
ringloader_find(jpeg jpeglib.h libjpeg-dev libjpeg-turbo)
ringloader_find(png png.h libpng-dev libpng)
ringloader_find(z zlib.h zlib1g-dev zlib)
ringloader_find(deflate libdeflate.h libdeflate-dev libdeflate)
ringloader_find(webp webp/decode.h libwebp-dev libwebp-base)
ringloader_find(webpdemux webp/demux.h libwebp-dev libwebp-base)
ringloader_find(curl curl/curl.h libcurl4-openssl-dev libcurl)
ringloader_find(crypto openssl/hmac.h libssl-dev openssl)
ringloader_find(pugixml pugixml.hpp libpugixml-dev pugixml)
ringloader_find(xxhash xxhash.h libxxhash-dev xxhash)

find_path(RINGLOADER_DLPACK_INCLUDE dlpack/dlpack.h)
if(RINGLOADER_PYTHON AND NOT RINGLOADER_DLPACK_INCLUDE)
  list(APPEND missing_apt libdlpack-dev)
  list(APPEND missing_conda dlpack)
endif()

find_path(RINGLOADER_BOOST_INCLUDE boost/interprocess/mapped_region.hpp)
if(NOT RINGLOADER_BOOST_INCLUDE)
  list(APPEND missing_apt libboost-dev)
  list(APPEND missing_conda libboost-headers)
endif()

if(missing_apt)
  list(REMOVE_DUPLICATES missing_apt)
  list(REMOVE_DUPLICATES missing_conda)
  list(JOIN missing_apt " " missing_apt)
  list(JOIN missing_conda " " missing_conda)
  message(FATAL_ERROR
    "ringloader needs libraries that are not installed. Install them, and build again:\n"
    "  Debian, Ubuntu:  sudo apt-get install ${missing_apt}\n"
    "  conda:           conda install -c conda-forge ${missing_conda}\n")
endif()

include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_INCLUDES ${RINGLOADER_jpeg_INCLUDE})
check_cxx_symbol_exists(JCS_EXTENSIONS "stdio.h;jpeglib.h" RINGLOADER_JPEG_IS_TURBO)
unset(CMAKE_REQUIRED_INCLUDES)
if(NOT RINGLOADER_JPEG_IS_TURBO)
  message(FATAL_ERROR
    "The libjpeg in ${RINGLOADER_jpeg_INCLUDE} is not libjpeg-turbo. Install that instead:\n"
    "  Debian, Ubuntu:  sudo apt-get install libjpeg-dev\n"
    "  conda:           conda install -c conda-forge libjpeg-turbo\n")
endif()
