# Defines ringloader::torch, if there is a libtorch.
#
# It takes the one of find_package(Torch) if that has run. Otherwise it looks for itself, since the
# TorchConfig.cmake of a CUDA build insists on the toolkit: in CMAKE_PREFIX_PATH, and then beside
# the python3 on PATH. RINGLOADER_TORCH_ROOT names the folder with include/ and lib/ outright.

function(_ringloader_find_torch_root)
  find_file(config TorchConfig.cmake PATH_SUFFIXES Torch share/cmake/Torch NO_CACHE)
  if(config)
    file(REAL_PATH ${config} config)
    get_filename_component(root ${config}/../../../.. ABSOLUTE)
  else()
    execute_process(
      COMMAND python3 -c "import importlib.util as u; print(*u.find_spec('torch').submodule_search_locations)"
      OUTPUT_VARIABLE root OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  if(root)
    set(RINGLOADER_TORCH_ROOT ${root} CACHE PATH "The folder with libtorch's include/ and lib/")
  endif()
endfunction()

function(_ringloader_define_torch)
  if(NOT TARGET torch AND NOT RINGLOADER_TORCH_ROOT)
    _ringloader_find_torch_root()
  endif()
  set(root ${RINGLOADER_TORCH_ROOT})
  if(NOT TARGET torch AND NOT EXISTS ${root}/lib/libtorch.so)
    return()
  endif()
  add_library(ringloader::torch INTERFACE IMPORTED)
  target_link_libraries(ringloader::torch INTERFACE ringloader::core)
  if(TARGET torch)
    target_link_libraries(ringloader::torch INTERFACE torch)
    return()
  endif()
  target_include_directories(ringloader::torch INTERFACE ${root}/include
                             ${root}/include/torch/csrc/api/include)
  # No symbol of libtorch.so is used, but it is what loads the CUDA backend.
  target_link_libraries(ringloader::torch INTERFACE
    "-Wl,--push-state,--no-as-needed,${root}/lib/libtorch.so,--pop-state"
    ${root}/lib/libtorch_cpu.so ${root}/lib/libc10.so)
endfunction()

if(NOT TARGET ringloader::torch)
  _ringloader_define_torch()
endif()
