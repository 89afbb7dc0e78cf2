add_library(ropesearch_algorithms STATIC
  algorithms/algorithm.cc algorithms/auto.cc algorithms/cma.cc algorithms/evolution.cc
  algorithms/longrope.cc algorithms/longrope2.cc space/curve.cc space/extension.cc
  space/restriction.cc)
target_link_libraries(ropesearch_algorithms PUBLIC ropesearch_tasks PRIVATE Eigen3::Eigen)

add_library(ropesearch_search STATIC
  engines/check.cc engines/engines.cc engines/export.cc engines/gguf.cc engines/reading.cc
  output/config.cc output/hdf5.cc output/inspect.cc output/summary.cc
  run/budget.cc run/folder.cc run/journal.cc run/race.cc run/samples.cc run/scheduler.cc
  run/search.cc run/settings.cc run/stages.cc run/verdict.cc)
target_link_libraries(ropesearch_search PUBLIC ropesearch_algorithms PRIVATE ropesearch_bench HDF5::HDF5)
