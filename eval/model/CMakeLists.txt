add_library(ropesearch_model STATIC
  architecture.cc attention.cc checkpoint.cc config.cc delta_net.cc experts.cc family.cc
  fingerprint.cc folding.cc gains.cc gains_file.cc gguf.cc gguf_blocks.cc
  latent_attention.cc layer_embedding.cc layer_kinds.cc lightning.cc local_attention.cc
  mlp_beside_experts.cc mlp.cc model.cc safetensors.cc size.cc stored_name.cc
  tensors.cc text_config.cc trained_length.cc unimplemented.cc unlisted.cc
  quantisation_config.cc quantised_tensor.cc weight_hashes.cc)
target_link_libraries(ropesearch_model PUBLIC ropesearch_rope ropesearch_kernels Boost::headers)
