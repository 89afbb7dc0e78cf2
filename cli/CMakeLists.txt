add_executable(ropesearch
  arguments.cc
  bench.cc bench_text.cc
  check.cc
  commands.cc
  compare.cc
  completion.cc
  config_file.cc
  demo.cc
  export.cc
  inspect.cc
  job.cc
  main.cc
  options.cc
  parse.cc
  progress.cc
  report.cc
  score.cc
  search.cc
  selftest.cc
  stopper.cc
  tokenize.cc
  validate.cc
  version.cc)
target_link_libraries(ropesearch PRIVATE
  ropesearch_bench
  ropesearch_hub
  ropesearch_search
  Boost::program_options)

set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS ROPESEARCH_VERSION="${PROJECT_VERSION}")
set(commit ${CMAKE_CURRENT_BINARY_DIR}/commit.cc)
add_custom_target(ropesearch_commit BYPRODUCTS ${commit} VERBATIM COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit} -P ${PROJECT_SOURCE_DIR}/cmake/Commit.cmake)
add_dependencies(ropesearch ropesearch_commit)
target_sources(ropesearch PRIVATE ${commit})

include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
ropesearch_embed(ropesearch demo_files ${PROJECT_SOURCE_DIR}/configs/demo)
ropesearch_embed(ropesearch completion_scripts ${CMAKE_CURRENT_SOURCE_DIR}/completion)
