add_compile_options(-O0)
ropesearch_test(search_test SOURCES algorithms_test.cc decision_test.cc journal_test.cc
  refinement_test.cc samples_test.cc
  selection_test.cc split_test.cc validate_test.cc LIBRARIES ropesearch_search)
target_compile_definitions(search_test PRIVATE ROPESEARCH_SOURCE="${PROJECT_SOURCE_DIR}")
ropesearch_test(yarn_test SOURCES yarn_test.cc LIBRARIES ropesearch_algorithms)

add_executable(occupancy_benchmark EXCLUDE_FROM_ALL occupancy_benchmark.cc)
target_link_libraries(occupancy_benchmark PRIVATE ropesearch_search)
target_compile_definitions(occupancy_benchmark PRIVATE ROPESEARCH_SOURCE="${PROJECT_SOURCE_DIR}")
