add_compile_options(-O0)
ropesearch_test(search_test SOURCES algorithms_test.cc decision_test.cc dispatcher_test.cc
  journal_test.cc lock_test.cc refinement_test.cc samples_test.cc selection_test.cc split_test.cc
  time_budget_test.cc validate_test.cc LIBRARIES ropesearch_search host_device)
target_compile_definitions(search_test PRIVATE ROPESEARCH_SOURCE="${PROJECT_SOURCE_DIR}")
ropesearch_test(yarn_test SOURCES yarn_test.cc LIBRARIES ropesearch_algorithms)

add_executable(workers_benchmark EXCLUDE_FROM_ALL workers_benchmark.cc)
# Or the linker would give the library its unoptimised copies of the templates that they share.
target_compile_options(workers_benchmark PRIVATE -O2)
target_link_libraries(workers_benchmark PRIVATE ropesearch_search ropesearch_bench)
target_compile_definitions(workers_benchmark PRIVATE ROPESEARCH_SOURCE="${PROJECT_SOURCE_DIR}")
