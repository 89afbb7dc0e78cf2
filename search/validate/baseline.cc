#include "search/validate/baseline.h"

#include "eval/model/fingerprint.h"
#include "kernels/error.h"
#include "search/results/original.h"

namespace ropesearch {
namespace {

// Both read the same ids.
void check_same_tokens(const fs::path& folder, const fs::path& baseline) {
  constexpr const char* kProbe = "The lease of 14 March 1873 ends;\n\tdef código(x): return x**2";
  if (Tokenizer(folder).encode(kProbe) == Tokenizer(baseline).encode(kProbe)) return;
  throw InputError(
      "--baseline {} has another tokenizer; give the model that this one was made from",
      baseline.string());
}

Baseline named_baseline(const fs::path& folder, const std::string& own,
                        const ValidateRequest& request) {
  check_same_tokens(request.model_folder, folder);
  Model model = load_model(folder);
  const RopeConfig& rope = model.config.rope;
  Baseline baseline{.name = "the model that --baseline names",
                    .window = rope.rotary.original_length,
                    .rule = rope.scaling,
                    .fingerprint = fingerprint(model)};
  if (baseline.fingerprint != own) baseline.other = std::move(model);
  return baseline;
}

Baseline original_baseline(const Original& original, const fs::path& folder) {
  const ModelConfig config = read_config(folder);
  HeadGains undone = original.gains;
  for (std::vector<float>* gains : {&undone.query, &undone.output}) {
    if (!original.gains.empty() && std::ssize(*gains) != config.layers * config.attention.heads)
      throw InputError("{}: its gains do not fit the model", (folder / kOriginalFile).string());
    for (float& gain : *gains) gain = 1 / gain;
  }
  return {.name = "the model that this one was exported from",
          .window = original.rope.rotary.original_length,
          .rule = [undone, rule = original.rope.scaling](int64_t length) {
            Scaling scaling = rule(length);
            scaling.gains = undone;
            return scaling;
          }};
}

}  // namespace

Baseline find_baseline(const RopeConfig& rope, const std::string& fingerprint,
                       const ValidateRequest& request) {
  Baseline baseline{.why_not = "the folder is no export that records its original",
                    .window = rope.rotary.original_length,
                    .rule = rope.scaling};
  const std::optional<Original> original = read_original(request.model_folder);
  if (request.baseline) {
    baseline = named_baseline(*request.baseline, fingerprint, request);
  } else if (request.baseline_endpoint || request.endpoint) {
    baseline.why_not = "no second server is named";
    baseline.endpoint = request.baseline_endpoint;
    if (baseline.endpoint) baseline.name = "the server that --baseline names";
    if (original) baseline.window = original->rope.rotary.original_length;
  } else if (original) {
    baseline.why_not = "the weights or their base have changed since the export";
    if (original->fingerprint == fingerprint)
      baseline = original_baseline(*original, request.model_folder);
  }
  if (request.original_length)
    baseline.window = std::min(baseline.window, rope.rotary.original_length);
  return baseline;
}

}  // namespace ropesearch
