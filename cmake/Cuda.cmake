# Finds nvcc, cuDNN and cuDNN's frontend headers. Each is optional.
# Sets ROPESEARCH_HAS_CUDA, and defines the target ropesearch_cudnn_library where it can.
include(CheckLanguage)
if(ROPESEARCH_CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # Look again: the toolkit may have been installed since.
  endif()
  check_language(CUDA)
endif()
if(NOT ROPESEARCH_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "ropesearch: building for the CPU only")
  return()
endif()

find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION VERSION_LESS 12)
  message(WARNING "CUDA ${CUDAToolkit_VERSION} is older than 12: building for the CPU only")
  return()
endif()

# Machine code runs on later minor versions, and the PTX for 9.0 on whatever comes after.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
enable_language(CUDA)
# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(ROPESEARCH_HAS_CUDA ON)

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h
  HINTS ${CUDNN_ROOT} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
  HINTS ${CUDNN_ROOT} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(WARNING "cuDNN 9 was not found, so GPUs will use the slower tiled attention. "
    "Pass -DCUDNN_ROOT=FOLDER.")
  return()
endif()

set(frontend ${PROJECT_BINARY_DIR}/cudnn-frontend)
if(NOT CUDNN_FRONTEND_INCLUDE_DIR AND NOT EXISTS ${frontend}/include/cudnn_frontend.h)
  message(STATUS "ropesearch: fetching cuDNN's frontend headers")
  # Only the wheel's headers are used, so the Python version is just one that has a wheel.
  # Under `pip install`, PYTHONPATH hides pip.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH
    python3 -m pip install --quiet --disable-pip-version-check --retries 1
    --no-deps --only-binary :all: --python-version 3.12 --target ${frontend}
    nvidia-cudnn-frontend==1.18.0 ERROR_VARIABLE pip_errors)
endif()
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${frontend}/include)
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  message(WARNING "pip could not fetch nvidia-cudnn-frontend, so GPUs will use the slower tiled "
    "attention. Pass -DCUDNN_FRONTEND_INCLUDE_DIR=FOLDER.\n${pip_errors}")
  return()
endif()

add_library(ropesearch_cudnn_library INTERFACE IMPORTED)
target_include_directories(ropesearch_cudnn_library INTERFACE
  ${CUDNN_FRONTEND_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_compile_definitions(ropesearch_cudnn_library INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(ropesearch_cudnn_library INTERFACE ${CUDNN_LIBRARY} CUDA::cudart_static)
