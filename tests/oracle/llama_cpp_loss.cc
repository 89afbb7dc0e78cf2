// Prints llama.cpp's mean loss on token ids: llama_cpp_loss MODEL.gguf CONTEXT_SIZE ID...
#include <llama.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

int main(int argc, char** argv) {
  std::vector<llama_token> ids(std::max(argc - 3, 0));
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = std::atoi(argv[i + 3]);
  if (ids.size() < 2) return 2;
  ggml_backend_load_all();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (model == nullptr) return 1;
  llama_context_params options = llama_context_default_params();
  options.n_ctx = options.n_batch = std::atoi(argv[2]);
  options.type_k = options.type_v = GGML_TYPE_F32;
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  options.n_threads = options.n_threads_batch = 1;
  llama_context* context = llama_init_from_model(model, options);
  if (context == nullptr) return 1;

  const int rows = static_cast<int>(ids.size()) - 1;
  std::vector<int8_t> wanted(rows, 1);
  llama_batch batch = llama_batch_get_one(ids.data(), rows);
  batch.logits = wanted.data();
  if (llama_decode(context, batch) != 0) return 1;
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  double total = 0;
  for (int row = 0; row < rows; ++row) {
    const float* logits = llama_get_logits_ith(context, row);
    double sum = 0;
    for (int id = 0; id < vocabulary; ++id) sum += std::exp(double{logits[id]});
    total += std::log(sum) - logits[ids[row + 1]];
  }
  std::printf("%.7f\n", total / rows);
  llama_free(context);
  llama_model_free(model);
}
