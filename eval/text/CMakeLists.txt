add_library(ropesearch_text STATIC
  added_tokens.cc bpe.cc decoder.cc pattern.cc pipeline.cc steps.cc tokenizer.cc)
target_link_libraries(ropesearch_text
  PUBLIC ropesearch_io PRIVATE Boost::headers PkgConfig::pcre2 PkgConfig::utf8proc)
