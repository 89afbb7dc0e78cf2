add_library(ropesearch_hub STATIC checksum.cc dataset.cc download.cc environment.cc http.cc hub.cc
  repository.cc retry.cc)
target_link_libraries(ropesearch_hub
  PUBLIC ropesearch_io PRIVATE Boost::headers CURL::libcurl OpenSSL::Crypto)
