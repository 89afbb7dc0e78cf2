cmake_minimum_required(VERSION 3.22)
project(ropesearch VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Lengthens a language model's context window")

option(ROPESEARCH_CUDA "Build the CUDA backend where nvcc is found" ON)
option(ROPESEARCH_TESTS "Build the tests" ON)
option(ROPESEARCH_WERROR "Treat compiler warnings as errors" OFF)
set(ROPESEARCH_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
if(ROPESEARCH_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE
    "-O1 -g1 -fsanitize=${ROPESEARCH_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS")
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths, so that checkouts in different places share the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Arrow.cmake)
include(cmake/Module.cmake)

# What every target of ours compiles with.
add_library(ropesearch_options INTERFACE)
target_include_directories(ropesearch_options INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(ropesearch_options INTERFACE fmt::fmt)
target_compile_options(ropesearch_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${ROPESEARCH_WERROR}>>:-Werror>")

add_subdirectory(kernels)
add_subdirectory(eval)
add_subdirectory(search)
add_subdirectory(cli)
include(cmake/Install.cmake)

if(ROPESEARCH_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
