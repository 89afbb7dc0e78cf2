add_executable(ropesearch
  main.cc
  options.cc
  progress.cc
  score.cc
  tokenize.cc)
target_link_libraries(ropesearch PRIVATE
  ropesearch_hub
  ropesearch_tasks
  Boost::program_options)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS ROPESEARCH_VERSION="${PROJECT_VERSION}")
