#include "eval/model/model.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <cstring>

#include "eval/model/stored_name.h"

namespace ropesearch {
namespace {

// transformers 5 can save a layer's experts as two tensors, with all of them in each.
std::optional<Weight> from_stacked_experts(const Checkpoint& checkpoint, const ModelConfig& config,
                                           std::string name, const std::vector<int64_t>& shape) {
  boost::replace_first(name, ".block_sparse_moe.", ".mlp.");
  if (checkpoint.has(name)) return checkpoint.get(name, shape);
  constexpr std::string_view kMarker = ".experts.";
  const size_t at = name.find(kMarker);
  if (at == std::string::npos || shape.size() != 2) return std::nullopt;
  const bool down = name.ends_with("down_proj.weight") || name.ends_with("w2.weight");
  const bool up = name.ends_with("up_proj.weight") || name.ends_with("w3.weight");
  const int64_t expert = std::stoll(name.substr(at + kMarker.size()));
  name = stored_name(checkpoint, config,
                     name.substr(0, at + kMarker.size()) + (down ? "down_proj" : "gate_up_proj"));
  if (!checkpoint.has(name)) return std::nullopt;
  const int64_t rows = down ? shape[0] : 2 * shape[0];
  return rows_of(checkpoint.get(name, {config.experts.routing.experts, rows, shape[1]}),
                 expert * rows + (up ? shape[0] : 0), shape[0]);
}

// Only the files say how joined experts lie. MXFP4 ones are not transposed, and Qwen3-VL's are
// saved in several ways.
void settle_experts(const Checkpoint& checkpoint, ModelConfig& config) {
  ExpertShape& shape = config.experts;
  if (!shape.joined) return;
  const auto layer = std::ranges::find(config.kinds, &kExperts, &LayerKind::feed_forward);
  const std::string name = stored_name(
      checkpoint, config,
      fmt::format("model.layers.{}.mlp.experts.down_proj", layer - config.kinds.begin()));
  const Shards& shards = checkpoint.shards();
  if (shards.has(name + "_blocks")) {
    shape.transposed = false;
  } else if (config.family.joined_experts) {
    shape.joined = shape.transposed =
        shards.has(name) && shards.file_of(name).at(name).shape !=
                                std::vector{shape.routing.experts, config.hidden, shape.width};
  }
}

}  // namespace

Model load_model(const fs::path& folder) {
  Model model{.config = read_config(folder)};
  ModelConfig& config = model.config;
  const auto checkpoint = std::make_shared<const Checkpoint>(folder);
  settle_experts(*checkpoint, config);
  const auto stored = [&](const std::string& name) {
    return stored_name(*checkpoint, config, name);
  };
  const bool has_head = checkpoint->has(stored(kHeadName));
  // A tied tensor may be stored under either name. Stored twice and unequal, it is not tied, as in
  // transformers.
  const bool head_only =
      config.tied_embeddings && has_head && !checkpoint->has(stored(embedding_name(config)));
  if (config.tied_embeddings && has_head && !head_only) {
    const Weight head = checkpoint->get(stored(kHeadName), {config.vocabulary, config.hidden});
    const Weight table =
        checkpoint->get(stored(embedding_name(config)), {config.vocabulary, config.hidden});
    config.tied_embeddings = !head.quantised() && !table.quantised() && head.dtype == table.dtype &&
                             std::memcmp(head.data, table.data, head.bytes()) == 0;
  }
  model.weights = gather_weights(config, [&](const std::string& name, const auto& shape) {
    const std::string own = stored(head_only && name == embedding_name(config) ? kHeadName : name);
    const auto stacked =
        checkpoint->has(own) ? std::nullopt : from_stacked_experts(*checkpoint, config, own, shape);
    return stacked ? *stacked : checkpoint->get(own, shape);
  });
  model.storage = checkpoint;
  return model;
}

}  // namespace ropesearch
