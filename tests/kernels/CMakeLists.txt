ropesearch_test(kernels_test
  SOURCES
    devices_test.cc far_offsets_test.cc host_device.cc host_memory.cc
    operations_test.cc pass_test.cc reference.cc targets.cc
  LIBRARIES ropesearch_bench)
