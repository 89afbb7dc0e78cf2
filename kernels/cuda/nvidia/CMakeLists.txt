# The only targets that link NVIDIA's libraries. The program loads them on demand.
include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)

if(ROPESEARCH_HAS_CUDA)
  ropesearch_module(ropesearch_cuda gpu.cc launch.cu)
  target_link_libraries(ropesearch_cuda PRIVATE CUDA::cublas CUDA::cudart_static)
endif()

if(TARGET ropesearch_cudnn_library)
  ropesearch_module(ropesearch_cudnn cudnn_attention.cc)
  target_link_libraries(ropesearch_cudnn PRIVATE ropesearch_cudnn_library)
endif()
