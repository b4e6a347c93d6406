# find_package(ringloader) gives ringloader::core, and ringloader::torch if there is a libtorch.

include(${CMAKE_CURRENT_LIST_DIR}/ringloader-targets.cmake)
set(ringloader_core_FOUND TRUE)

if(NOT ringloader_FIND_COMPONENTS OR "torch" IN_LIST ringloader_FIND_COMPONENTS)
  include(${CMAKE_CURRENT_LIST_DIR}/ringloader-torch.cmake)
endif()
if(TARGET ringloader::torch)
  set(ringloader_torch_FOUND TRUE)
endif()

foreach(_ringloader_component IN LISTS ringloader_FIND_COMPONENTS)
  if(ringloader_FIND_REQUIRED_${_ringloader_component}
     AND NOT ringloader_${_ringloader_component}_FOUND)
    set(ringloader_FOUND FALSE)
    string(CONCAT ringloader_NOT_FOUND_MESSAGE
      "ringloader cannot provide '${_ringloader_component}'. Its components are core and torch, and "
      "torch needs libtorch: add its folder to CMAKE_PREFIX_PATH, or `pip install torch`.")
  endif()
endforeach()
