# The compiler and the libraries that scripts/wheel-env.sh installs. They need only glibc 2.28.
get_filename_component(wheel_env ${CMAKE_CURRENT_LIST_DIR}/../build/wheel-env ABSOLUTE)
set(CMAKE_CXX_COMPILER ${wheel_env}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++)
set(CMAKE_CXX_COMPILER_LAUNCHER ${wheel_env}/bin/ccache)
list(PREPEND CMAKE_PREFIX_PATH ${wheel_env})
