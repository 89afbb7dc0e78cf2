ropesearch_test(text_test SOURCES corpus_test.cc tokenizer_test.cc LIBRARIES ropesearch_text)
