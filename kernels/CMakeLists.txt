add_subdirectory(cpu)

add_library(ropesearch_kernels STATIC
  convert.cc
  cuda/attention.cc
  cuda/attention_gradients.cc
  cuda/cuda_backend.cc
  cuda/driver.cc
  cuda/packing.cc
  cuda/profiled_device.cc
  cuda/weight_store.cc
  devices/devices.cc
  devices/selftest.cc
  quantisation.cc)
target_link_libraries(ropesearch_kernels
  PUBLIC ropesearch_options ropesearch_cpu
  PRIVATE Eigen3::Eigen ${CMAKE_DL_LIBS})

add_subdirectory(cuda/nvidia)
