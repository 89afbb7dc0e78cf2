add_library(ropesearch_rope STATIC rope_config.cc scaling.cc settings.cc spec.cc)
target_link_libraries(ropesearch_rope PUBLIC ropesearch_io)
