add_library(ropesearch_model STATIC
  attention.cc config.cc delta_net.cc experts.cc family.cc fingerprint.cc latent_attention.cc
  layer_kinds.cc lightning.cc mlp.cc model.cc outline.cc safetensors.cc size.cc tensors.cc
  text_config.cc
  ../rope/rope_config.cc ../rope/scaling.cc ../rope/spec.cc)
target_link_libraries(ropesearch_model PUBLIC ropesearch_io ropesearch_kernels Boost::headers)
