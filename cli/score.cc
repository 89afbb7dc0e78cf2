// `ropesearch score`
#include "eval/tasks/score.h"

#include <fmt/ranges.h>

#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/progress.h"
#include "kernels/error.h"
#include "search/run/named_scaling.h"

namespace ropesearch::cli {
namespace {

void declare(po::options_description& options) {
  add_model_options(options);
  add_data_options(options);
  auto add = options.add_options();
  add("length", value("N"), "tokens in a sample from --data");
  add("samples", value("N"), "samples from --data (default: one from the start of each document)");
  add("tokens", value("FILE"),
      R"(instead of --data: a line {"input_ids": [...]} for each sequence, which may also hold )"
      R"("branches": [{"at": n, "input_ids": [...]}])");
  add("scaling", value("SPEC", "model"),
      "model, none, linear:F, ntk:F, dynamic:F, yarn:F, mrrope:F, tailspline:F, llama3:F, base:B, "
      "a "
      "run folder, its gains.safetensors or a JSON file; model+yarn:F goes on top of the model's "
      "own; dca[:SIZE[:LOCAL]] is Dual Chunk Attention, alone or as in yarn:4+dca");
  add_choice(options, "objective", {"ppl", "needle"}, nullptr,
             "{} (default: ppl, unless a needle option is given)");
  add_needle_options(options);
  add("per-token", po::bool_switch(), "also print every token's loss");
  add_device_options(options);
}

SampleRecipe recipe_of(const Arguments& arguments, const Tokenizer& tokenizer) {
  Objective objective =
      arguments.given("needle") || arguments.given("needles") ? Objective::needle : Objective::ppl;
  if (arguments.given("objective")) objective = parse_objective(arguments.text("objective"));
  if (objective == Objective::mixed) {
    throw InputError("--objective mixed is for `search`; score ppl and needle one at a time");
  }
  const int64_t length = arguments.count("length", 2);
  if (objective == Objective::ppl) return {.length = length};
  const std::optional<std::string> wording = needle_wording(arguments);
  const int64_t count = needle_count(arguments).value_or(default_needles(wording));
  const NeedleRecipe needles = fit_needles({count, wording}, length - 1, tokenizer);
  if (needles.count == 0) {
    throw InputError(
        "a needle and its question do not fit in {} tokens; use a longer --length or a shorter "
        "--needle",
        length);
  }
  return {.length = length, .score_text = false, .needles = needles};
}

void check_source(const Arguments& arguments) {
  if (!arguments.given("tokens")) {
    if (!arguments.given("data")) throw InputError("give --data and --length, or --tokens");
    return;
  }
  for (const char* name :
       {"data", "text-field", "source-tree", "pack", "length", "samples", "needle", "needles"}) {
    if (arguments.given(name)) throw InputError("--{} does not go with --tokens; drop one", name);
  }
  if (arguments.given("objective") && arguments.text("objective") != "ppl") {
    throw InputError("--objective {} needs --data, not --tokens", arguments.text("objective"));
  }
}

std::vector<Sample> samples_of(const Arguments& arguments, const fs::path& folder,
                               const Model& model) {
  if (arguments.given("tokens")) {
    return read_samples(arguments.text("tokens"), model.config.vocabulary);
  }
  const Tokenizer tokenizer(folder);
  const SampleRecipe recipe = recipe_of(arguments, tokenizer);
  CorpusSource source = corpus_source(arguments);
  source.model_folder = folder;
  const auto count = arguments.optional_count("samples", 1, 1 << 20);
  return draw_samples(read_corpus(source, need_of_samples(recipe.length, count, source.pack),
                                  tokenizer.for_plain_text(), say),
                      recipe, count, tokenizer, arguments.count("seed", 0, INT64_MAX));
}

void print(const Scores& scores, bool unfinished, const Arguments& arguments) {
  Json json = {{"loss", scores.loss},
               {"perplexity", std::exp(scores.loss)},
               {"scored_tokens", scores.scored_tokens},
               {"sample_losses", scores.sample_losses}};
  std::string text =
      fmt::format("loss {:.6f}\nperplexity {:.4f}\n", scores.loss, std::exp(scores.loss));
  if (unfinished) {
    json["unfinished"] = true;
    text += fmt::format("note {}\n", kUnfinishedWarning);
  }
  const bool branched = std::ranges::any_of(
      scores.results, [](const PassResult& result) { return !result.branches.empty(); });
  for (const PassResult& result : scores.results) {
    if (!arguments.flag("per-token")) break;
    json["nll"].push_back(result.token_losses);
    text += fmt::format("nll {:.6f}\n", fmt::join(result.token_losses, " "));
    if (!branched) continue;
    for (const char* key : {"branch_nll", "branch_right"}) json[key].push_back(Json::array());
    for (const BranchResult& branch : result.branches) {
      json["branch_nll"].back().push_back(branch.token_losses);
      json["branch_right"].back().push_back(branch.right);
      text += fmt::format("branch_nll {:.6f}\n", fmt::join(branch.token_losses, " "));
    }
  }
  print_result(arguments, json, text);
}

bool is_finite(const Scores& scores) {
  for (const PassResult& result : scores.results) {
    for (const BranchResult& branch : result.branches) {
      if (!std::isfinite(branch.loss)) return false;
    }
  }
  return std::isfinite(scores.loss);
}

ExitCode run(const Arguments& arguments) {
  check_source(arguments);
  const WorkerRequest request = worker_request(arguments);
  const fs::path folder = model_folder(arguments);
  const Model model = open_model(arguments, folder);
  const NamedSpec scaling = arguments.given("scaling")
                                ? read_scaling(arguments.text("scaling"), model.config, folder, say)
                                : NamedSpec{{model.config.rope.scaling}};
  const std::vector<Sample> samples = samples_of(arguments, folder, model);
  PassLimits limits;
  int64_t total = 0;
  for (const Sample& sample : samples) {
    limits.cover(sample.input);
    total += sample.input.tokens();
  }
  const Workers workers(model, request, limits, std::ssize(samples), say);

  std::optional<ProgressBar> bar(std::in_place);
  std::atomic<int64_t> done = 0;
  const Scores scores =
      score_samples(workers, samples, scaling.rule, arguments.flag("per-token"),
                    [&](int64_t more) { bar->update("Scoring", done += more, total); });
  bar.reset();
  if (!is_finite(scores)) {
    throw std::runtime_error("the loss is not a number; check the weights, or try --dtype fp32");
  }
  print(scores, scaling.unfinished, arguments);
  return kDone;
}

}  // namespace

const Command kScore{"score", "measure a model's loss under one scaling",
                     "ropesearch score --model HuggingFaceTB/SmolLM-135M --data books/ --length 4k "
                     "--scaling yarn:2",
                     declare, run};

}  // namespace ropesearch::cli
