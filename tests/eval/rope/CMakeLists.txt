ropesearch_test(rope_test SOURCES rope_test.cc LIBRARIES ropesearch_rope)
