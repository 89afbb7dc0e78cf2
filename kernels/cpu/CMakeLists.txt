add_library(ropesearch_cpu STATIC cpu_backend.cc host_memory.cc peak.cc tasks.cc)
target_link_libraries(ropesearch_cpu PUBLIC ropesearch_options TBB::tbb PkgConfig::highway)
