ropesearch_test(io_test SOURCES io_test.cc LIBRARIES ropesearch_io)
