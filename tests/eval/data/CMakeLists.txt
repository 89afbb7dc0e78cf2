find_package(rapidcheck REQUIRED)
ropesearch_test(data_test SOURCES corpus_test.cc csv_test.cc LIBRARIES ropesearch_data rapidcheck)
