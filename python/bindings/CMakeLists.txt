find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "ringloader needs the headers of Python 3.10 or later:\n"
                      "  Debian, Ubuntu:  sudo apt-get install python3-dev\n")
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp script/*.cpp)
# From Python 3.12 on it uses the stable ABI. With a domain, it shares no state with other extensions.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN ringloader NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
                    ${binding_sources})
file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };\n")
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
target_link_libraries(_core PRIVATE ringloader_engine)
target_include_directories(_core SYSTEM PRIVATE ${RINGLOADER_DLPACK_INCLUDE})
# Libraries outside the system's folders, as in a conda environment, are found where they were.
set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS _core LIBRARY DESTINATION ringloader COMPONENT python)
