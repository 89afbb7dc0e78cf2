add_library(ropesearch_pass STATIC
  ../layers/attention.cc ../layers/delta_net.cc ../layers/experts.cc ../layers/head_gradients.cc
  ../layers/layer_embedding.cc ../layers/mlp_beside_experts.cc
  ../layers/latent_attention.cc ../layers/lightning.cc ../layers/mlp.cc ../layers/routing.cc
  ../layers/sublayer.cc
  answers.cc backward.cc forward.cc generate.cc kept.cc mapped_bytes.cc plan.cc request.cc rows.cc
  workers.cc)
target_link_libraries(ropesearch_pass PUBLIC ropesearch_model)
