add_library(ropesearch_io STATIC io/descriptor.cc io/fields.cc io/files.cc io/hash.cc
  io/text_stream.cc)
target_link_libraries(ropesearch_io
  PUBLIC ropesearch_options nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::utf8proc PkgConfig::xxhash PkgConfig::zstd ZLIB::ZLIB)

add_library(ropesearch_model STATIC
  layers/attention.cc layers/delta_net.cc layers/experts.cc layers/latent_attention.cc
  layers/lightning.cc layers/mlp.cc layers/routing.cc
  model/config.cc model/family.cc model/fingerprint.cc model/forward.cc model/layer_kinds.cc
  model/model.cc model/outline.cc model/plan.cc model/safetensors.cc model/size.cc model/tensors.cc
  model/text_config.cc model/workers.cc
  rope/rope_config.cc rope/scaling.cc rope/spec.cc)
target_link_libraries(ropesearch_model PUBLIC ropesearch_io ropesearch_kernels Boost::headers)

add_subdirectory(bench)
add_subdirectory(hub)
add_subdirectory(text)

add_library(ropesearch_tasks STATIC
  acceptance/items.cc acceptance/tasks.cc
  tasks/needle.cc tasks/objective.cc tasks/sample.cc tasks/score.cc tasks/windows.cc)
target_link_libraries(ropesearch_tasks PUBLIC ropesearch_model ropesearch_text Boost::headers)
