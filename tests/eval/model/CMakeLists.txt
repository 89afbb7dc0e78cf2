ropesearch_test(model_test SOURCES checkpoint_test.cc forward_test.cc routing_test.cc
  LIBRARIES ropesearch_pass)
