add_library(ropesearch_rope STATIC closed_forms.cc ignored_keys.cc rope_config.cc scaling.cc
  scaling_file.cc settings.cc spec.cc)
target_link_libraries(ropesearch_rope PUBLIC ropesearch_io)
