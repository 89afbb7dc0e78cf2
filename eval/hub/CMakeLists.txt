add_library(ropesearch_hub STATIC http.cc hub.cc repository.cc)
target_link_libraries(ropesearch_hub PUBLIC ropesearch_io PRIVATE Boost::headers CURL::libcurl)
