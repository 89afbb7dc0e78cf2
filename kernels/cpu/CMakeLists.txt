add_library(ropesearch_cpu STATIC
  attention.cc cpu_backend.cc expand.cc host_memory.cc matrix_units.cc peak.cc tasks.cc)
target_link_libraries(ropesearch_cpu PUBLIC ropesearch_options TBB::tbb PkgConfig::highway)

# On Skylake, a loop whose branch crosses a 32-byte boundary cannot run from the micro-op cache.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-Wa,-mbranches-within-32B-boundaries ROPESEARCH_CAN_ALIGN_BRANCHES)
if(ROPESEARCH_CAN_ALIGN_BRANCHES)
  set_property(SOURCE tasks.cc PROPERTY COMPILE_OPTIONS -Wa,-mbranches-within-32B-boundaries)
endif()

# Checks of scope would move the kernels' accumulators from registers to memory.
if(ROPESEARCH_SANITIZE MATCHES address)
  set_property(SOURCE tasks.cc APPEND PROPERTY COMPILE_OPTIONS
    -O2 -fno-sanitize-address-use-after-scope)
endif()
