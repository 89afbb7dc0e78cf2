// What a search is tied to, as settings.json holds it. Paths are no part of it: a run may move, and
// so may its inputs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ropesearch {

struct SearchSettings {
  std::string command = "search";
  std::string model_fingerprint;
  int64_t rotary_pairs = 0;
  double base = 0;
  std::string model_scaling;
  int64_t original_length = 0;
  int64_t target_length = 0;
  std::string algorithm;
  std::string objective;
  int64_t samples = 0;
  int64_t seed = 0;
  std::optional<std::string> needle;
  int64_t needles = 0;
  std::string chat_prefix;
  std::string chat_suffix;
  std::optional<std::string> init;
  std::string engine;
  bool pack = false;
  std::string data_fingerprint;
  bool no_gains = false;
  std::optional<double> max_short_loss;
  std::optional<std::string> readjust;
  bool chat = false;  // The prefix and the suffix are then those of the model's template.

  static void fields(auto& self, auto&& visit) {
    auto& [its_command, model, pairs, its_base, scaling, original, target, its_algorithm,
           its_objective, its_samples, its_seed, wording, count, prefix, suffix, its_init,
           its_engine, packs, data, without_gains, limit, held, templated] = self;
    visit("command", its_command);
    visit("model_fingerprint", model);
    visit("rotary_pairs", pairs);
    visit("base", its_base);
    visit("model_scaling", scaling);
    visit("original_length", original);
    visit("target_length", target);
    visit("algorithm", its_algorithm);
    visit("objective", its_objective);
    visit("samples", its_samples);
    visit("seed", its_seed);
    visit("needle", wording);
    visit("needles", count);
    visit("chat_prefix", prefix);
    visit("chat_suffix", suffix);
    visit("init", its_init);
    visit("engine", its_engine);
    visit("pack", packs);
    visit("data_fingerprint", data);
    visit("no_gains", without_gains);
    visit("max_short_loss", limit);
    visit("readjust", held);
    visit("chat", templated);
  }
};

}  // namespace ropesearch
