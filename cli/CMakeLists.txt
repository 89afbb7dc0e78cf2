add_executable(ropesearch
  arguments.cc
  bench.cc
  check.cc
  demo.cc
  export.cc
  inspect.cc
  job.cc
  main.cc
  options.cc
  progress.cc
  report.cc
  score.cc
  search.cc
  selftest.cc
  tokenize.cc
  validate.cc)
target_link_libraries(ropesearch PRIVATE
  ropesearch_bench
  ropesearch_hub
  ropesearch_search
  Boost::program_options)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS ROPESEARCH_VERSION="${PROJECT_VERSION}")
include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
ropesearch_embed(ropesearch ${PROJECT_SOURCE_DIR}/configs/demo)
