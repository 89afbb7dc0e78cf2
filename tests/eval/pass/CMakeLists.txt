ropesearch_test(pass_test SOURCES forward_test.cc LIBRARIES ropesearch_pass)
