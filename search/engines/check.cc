#include "search/engines/check.h"

#include <nlohmann/json.hpp>

#include "eval/model/model.h"
#include "kernels/error.h"
#include "search/engines/tokenizer_faults.h"

namespace ropesearch {
namespace {

void find_weight_faults(const fs::path& folder, Findings& findings) {
  const Json whole = read_json(folder / "config.json");
  const bool present = fs::exists(folder / "model.safetensors") ||
                       fs::exists(folder / "model.safetensors.index.json");
  if (!present || !is_supported_architecture(whole) || whole.contains("quantization_config") ||
      whole.contains("quantization"))
    return;
  try {
    load_model(folder);
  } catch (const InputError& error) {
    findings.faults.emplace_back(error.what());
  }
}

}  // namespace

Check check_model(const fs::path& folder, const Engine& engine) {
  const Architecture model = read_architecture(folder);
  auto [reading, findings] = diagnose(engine, model);
  const int64_t length = reading ? reading->max_length : 0;
  if (model.size.full_layers + model.size.linear_layers == 0 && model.size.window < length) {
    findings.warnings.push_back(
        fmt::format("every layer slides over {} tokens, so nothing further back is seen directly",
                    model.size.window));
  }
  find_tokenizer_faults(folder, model.vocabulary, length, findings);
  if (findings.faults.empty()) find_weight_faults(folder, findings);
  const std::string path = engine.takes_gguf ? "MODEL.gguf" : folder.string();
  return {.family = model.model_type,
          .known = engine.support(model.model_type).takes != Takes::unknown,
          .reading = reading,
          .serve = reading ? engine.serve_command(path, length) : "",
          .findings = findings};
}

}  // namespace ropesearch
