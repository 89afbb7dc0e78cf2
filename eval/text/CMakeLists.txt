add_library(ropesearch_text STATIC
  added_tokens.cc bpe.cc corpus.cc pattern.cc pipeline.cc steps.cc tokenizer.cc)
target_link_libraries(ropesearch_text
  PUBLIC ropesearch_io
  PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc TBB::tbb)
