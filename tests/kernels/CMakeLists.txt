add_library(host_device STATIC host_device.cc host_memory.cc)
target_link_libraries(host_device PUBLIC ropesearch_bench)

find_package(rapidcheck REQUIRED)
ropesearch_test(kernels_test
  SOURCES branches_test.cc devices_test.cc far_offsets_test.cc gradients_test.cc mixing_test.cc
    nodes_test.cc operations_test.cc pass_test.cc quantised_test.cc reference.cc software_amx.cc
    targets.cc
  LIBRARIES host_device rapidcheck)

add_executable(run_passes run_passes.cc)
target_link_libraries(run_passes PRIVATE host_device)
