add_compile_options(-O0)
ropesearch_test(search_test SOURCES algorithms_test.cc journal_test.cc samples_test.cc
  selection_test.cc LIBRARIES ropesearch_search)
target_compile_definitions(search_test PRIVATE ROPESEARCH_SOURCE="${PROJECT_SOURCE_DIR}")
