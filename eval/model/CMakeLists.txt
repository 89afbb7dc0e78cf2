add_library(ropesearch_model STATIC
  architecture.cc attention.cc config.cc delta_net.cc estimate.cc experts.cc family.cc
  fingerprint.cc gains.cc latent_attention.cc layer_kinds.cc lightning.cc mlp.cc model.cc safetensors.cc
  size.cc tensors.cc text_config.cc unimplemented.cc)
target_link_libraries(ropesearch_model PUBLIC ropesearch_rope ropesearch_kernels Boost::headers)
