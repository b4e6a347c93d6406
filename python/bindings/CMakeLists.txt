find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "ringloader needs the headers of Python 3.10 or later:\n"
                      "  Debian, Ubuntu:  sudo apt-get install python3-dev\n")
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS ${binding_sources})
target_link_libraries(_core PRIVATE ringloader_engine)
target_include_directories(_core SYSTEM PRIVATE ${RINGLOADER_DLPACK_INCLUDE})
# Libraries outside the system's folders, as in a conda environment, are found where they were.
set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _core LIBRARY DESTINATION ringloader COMPONENT python)
