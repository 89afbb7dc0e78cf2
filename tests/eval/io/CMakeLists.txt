find_package(rapidcheck REQUIRED)
ropesearch_test(io_test SOURCES count_test.cc io_test.cc json_parse_test.cc
  LIBRARIES ropesearch_io rapidcheck)
