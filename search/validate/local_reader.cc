#include "search/validate/local_reader.h"

#include <nlohmann/json.hpp>
#include <set>

namespace ropesearch {

Answer LocalReader::answer_of(const Item& item, const PassResult& result,
                              const Outputs& outputs) const {
  const int64_t best = item.best_branch(result);
  const BranchResult& scored = result.branches.at(best);
  Answer answer{.score = scored.right ? 1.0 : 0.0, .loss = scored.loss, .branch = best};
  const auto decoys = std::span(result.branches).subspan(item.branch + 1, item.decoys);
  if (!decoys.empty())
    answer.margin = std::ranges::min(decoys, {}, &BranchResult::loss).loss - scored.loss;
  if (!item.prompt) return answer;
  const BranchResult& written = result.branches.at(*item.prompt);
  std::span<const Token> tokens = written.generated;
  if (!tokens.empty() && std::ranges::count(outputs.stop_tokens, tokens.back()) > 0)
    tokens = tokens.first(tokens.size() - 1);
  answer.output = tokenizer_.decode(tokens, Tokenizer::Special::skipped);
  answer.score = item.score(answer.output);
  if (std::isnan(written.loss)) answer.loss = NAN;
  return answer;
}

std::vector<ContextAnswers> LocalReader::ask(std::string_view stage,
                                             std::span<const ContextPass> passes) {
  std::vector<PassView> views;
  for (const auto& [scaling, context] : passes) views.push_back({scaling, &context->input});
  const std::vector<PassResult> results = scheduler_.run(stage, views);
  std::vector<ContextAnswers> all(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    all[i].seconds = results[i].seconds;
    for (const Item& item : passes[i].context->items)
      all[i].items.push_back(answer_of(item, results[i], views[i].input->outputs));
  }
  return all;
}

ResultTable LocalReader::score(std::string_view stage, std::span<const Scaling> scalings,
                               std::span<const Sample> texts) {
  InputList inputs;
  for (const Sample& text : texts) inputs.push_back(&text.input);
  return scheduler_.run(stage, scalings, inputs);
}

std::vector<Token> stop_tokens_of(const fs::path& folder, const Tokenizer& tokenizer) {
  using Node = nlohmann::json;
  const auto read = [&](const char* file, const char* key) {
    return fs::exists(folder / file) ? read_large_json(folder / file)[key] : Node();
  };
  std::set<Token> stops;
  // Either may hold one, or a list.
  for (const char* file : {"config.json", "generation_config.json"}) {
    for (const Node& id : read(file, "eos_token_id")) {
      if (id.is_number_unsigned()) stops.insert(id.get<Token>());
    }
  }
  Node token = read("tokenizer_config.json", "eos_token");
  if (token.is_object()) token = Node(token["content"]);
  if (token.is_string()) {
    const std::vector<Token> ids = tokenizer.midway().encode(token.get<std::string>());
    if (ids.size() == 1) stops.insert(ids.front());
  }
  return {stops.begin(), stops.end()};
}

}  // namespace ropesearch
