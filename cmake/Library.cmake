# The C++ library, and its installation. It is shared, so that its users need no header or library
# of its dependencies.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(ringloader_core SHARED ${api_sources})
add_library(ringloader::core ALIAS ringloader_core)
target_link_libraries(ringloader_core PRIVATE ringloader_engine deps::z deps::crypto)
target_compile_features(ringloader_core PUBLIC cxx_std_20)
target_include_directories(ringloader_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Programs compile against every release, but the layout of the option structs may change.
set_target_properties(ringloader_core PROPERTIES OUTPUT_NAME ringloader EXPORT_NAME core
                      SOVERSION ${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ringloader)
write_basic_package_version_file(ringloader-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS ringloader_core EXPORT ringloader-targets COMPONENT cpp)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT cpp)
install(EXPORT ringloader-targets NAMESPACE ringloader:: DESTINATION ${package_folder} COMPONENT cpp)
install(FILES cmake/ringloader-config.cmake cmake/ringloader-torch.cmake
              ${PROJECT_BINARY_DIR}/ringloader-config-version.cmake
        DESTINATION ${package_folder} COMPONENT cpp)
