add_library(ropesearch_algorithms STATIC
  algorithms/algorithm.cc algorithms/auto.cc algorithms/cma.cc algorithms/descent.cc
  algorithms/readjust.cc algorithms/evolution.cc
  algorithms/longrope.cc algorithms/longrope2.cc space/curve.cc space/extension.cc
  space/parameters.cc space/restriction.cc space/yarn.cc)
target_link_libraries(ropesearch_algorithms PUBLIC ropesearch_tasks PRIVATE Eigen3::Eigen)

add_library(ropesearch_search STATIC
  compare/compare.cc compare/contenders.cc compare/summary.cc compare/table.cc
  engines/check.cc engines/config_faults.cc engines/engines.cc engines/faults.cc
  engines/gguf_reading.cc engines/length_faults.cc engines/lengths.cc engines/load_faults.cc
  engines/reading.cc engines/temperature.cc engines/tokenizer_faults.cc
  export/copy.cc export/export.cc export/folded_scales.cc export/folded_weights.cc export/form.cc
  export/gguf_scaling.cc
  export/gguf_weights.cc export/model_card.cc export/model_files.cc export/model_folder.cc
  export/rescore.cc export/source.cc
  results/config.cc results/decide.cc results/decision.cc results/gains.cc results/hdf5.cc
  results/original.cc results/summary.cc results/table.cc
  run/cluster.cc run/cost.cc run/executor.cc run/folder.cc run/format_1.cc run/job.cc run/journal.cc
  run/link.cc run/named_scaling.cc run/piped_data.cc run/result_folder.cc run/scheduler.cc
  run/dispatcher.cc run/lock.cc run/worker_threads.cc
  stages/batches.cc stages/budget.cc stages/calibrate.cc stages/chat_choice.cc
  stages/difference.cc stages/evolve.cc
  stages/limit.cc stages/method.cc stages/refine.cc stages/short_text.cc
  stages/inspect.cc stages/outputs.cc stages/race.cc stages/samples.cc
  stages/time_budget.cc stages/timing.cc
  stages/search.cc stages/searched.cc stages/settings.cc stages/stages.cc stages/verdict.cc

  validate/assess.cc validate/baseline.cc validate/contexts.cc validate/endpoint.cc
  validate/findings.cc validate/local_reader.cc validate/outputs.cc validate/pairing.cc
  validate/remedy.cc validate/reply_log.cc validate/served_reader.cc validate/statistics.cc
  validate/subjects.cc validate/summary.cc validate/table.cc validate/text.cc validate/validate.cc
  validate/validator.cc)
target_link_libraries(ropesearch_search PUBLIC ropesearch_algorithms
  PRIVATE ropesearch_bench ropesearch_hub HDF5::HDF5)
add_subdirectory(report)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND)
  ropesearch_module(ropesearch_mpi run/mpi.cc)
  target_link_libraries(ropesearch_mpi PRIVATE MPI::MPI_CXX)
else()
  message(STATUS "ropesearch: no MPI was found, so a search keeps to one node")
endif()
