add_library(ropesearch_bench STATIC bench.cc branches.cc shapes.cc)
target_link_libraries(ropesearch_bench PUBLIC ropesearch_pass)
