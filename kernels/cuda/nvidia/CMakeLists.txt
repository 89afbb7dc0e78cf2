# The only targets that link NVIDIA's libraries. The program loads them on demand.
include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)

function(ropesearch_module name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE ropesearch_options ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES CXX_VISIBILITY_PRESET hidden)
  add_dependencies(ropesearch_kernels ${name})
endfunction()

if(ROPESEARCH_HAS_CUDA)
  ropesearch_module(ropesearch_cuda gpu.cc launch.cu)
  target_link_libraries(ropesearch_cuda PRIVATE CUDA::cublas CUDA::cudart_static)
endif()

if(TARGET ropesearch_cudnn_library)
  ropesearch_module(ropesearch_cudnn cudnn_attention.cc)
  target_link_libraries(ropesearch_cudnn PRIVATE ropesearch_cudnn_library)
endif()
