ropesearch_test(model_test SOURCES checkpoint_test.cc
  LIBRARIES ropesearch_model)
