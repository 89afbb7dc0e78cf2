#include "search/export/export.h"

#include <unistd.h>

#include "eval/model/fingerprint.h"
#include "eval/model/model.h"
#include "eval/rope/spec.h"
#include "kernels/error.h"
#include "search/engines/reading.h"
#include "search/export/gguf.h"
#include "search/results/config.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

// The model, and the scaling as it was scored.
struct Source {
  fs::path folder;
  Outline model;
  Rotary rotary;
  int64_t length = 0;
  Scaling at_short;
  Scaling at_long;
};

fs::path searched_model(const fs::path& run, const Fields& settings) {
  fs::path folder = run / settings.text("model_folder");
  if (!fs::exists(folder / kConfigFile)) {
    throw InputError("the run's model is no longer in {}; give --model", folder.string());
  }
  if (fingerprint(load_model(folder)) != settings.text("model_fingerprint")) {
    throw InputError("the weights in {} have changed since the search; give --model to use them",
                     folder.string());
  }
  return folder;
}

Source open_source(const ExportRequest& request, const Notify& notify) {
  const fs::path run = request.scaling;
  const bool is_run = fs::is_directory(run);
  const Json json = is_run ? read_settings(run) : Json::object();
  const Fields settings(json, (run / kSettingsFile).string());
  if (!is_run && !request.model_folder) {
    throw InputError("{} is not a run folder; for any other scaling, give --model",
                     request.scaling);
  }
  if (is_run && request.target_length) {
    throw InputError("--target-length does not go with a run, which was scored at its own");
  }
  Source source{request.model_folder ? *request.model_folder : searched_model(run, settings)};
  source.model = read_outline(source.folder);
  const RopeConfig rope = source.model.rope();
  source.rotary = rope.rotary;
  source.length = request.target_length.value_or(rope.max_positions);
  if (is_run) {
    check_same_rotary(run, rope.rotary);
    source.rotary.original_length = settings.count("original_length");
    source.length = settings.count("target_length");
    if (fs::exists(run / kSummaryFile) && !read_json(run / kSummaryFile).value("finished", false)) {
      notify("Warning: the search has not finished; this is its best so far, with no verdict");
    }
  }
  const ScalingRule rule = parse_scaling(request.scaling, rope);
  source.rotary.original_length = std::min(source.rotary.original_length, source.length);
  source.at_long = rule(source.length);
  source.at_short = rule(source.rotary.original_length);
  if (source.at_long.dual_chunks.size > 0) {
    throw InputError(
        "{} has Dual Chunk Attention, which cannot be written as factors; for vLLM or SGLang, set "
        "{} in the model's config",
        request.scaling, kDualChunkKey);
  }
  if (source.at_long.start_tokens > 0) {
    throw InputError("{} has start tokens, which no engine runs; export the run folder instead",
                     request.scaling);
  }
  if (rule(std::min(source.rotary.original_length + 1, source.length)) != source.at_long ||
      rule(1) != source.at_short) {
    throw InputError("{} changes with the length in a way that two factor lists cannot hold",
                     request.scaling);
  }
  return source;
}

[[noreturn]] void refuse(const ExportRequest& request, const Source& source,
                         const std::string& why) {
  const std::string_view engine = request.engine->name;
  throw InputError(
      "{} would not run what was scored: {}. {}", engine, why,
      request.static_form && !request.engine->takes_attention_factor(source.model.family)
          ? "Leave out --static"
          : fmt::format("Search again with --engine {}", engine));
}

YarnFit as_yarn(const ExportRequest& request, const Source& source) {
  YarnFit fit = nearest_yarn(source.rotary, source.at_long);
  if (!equivalent(fit.scaling, source.at_long)) {
    refuse(request, source,
           fmt::format("for {} it takes only YaRN's parameters", source.model.family));
  }
  if (request.engine->plain_yarn.has(source.model.family) &&
      !equivalent(restricted(fit.scaling, Restriction::plain_yarn, source.rotary, 1),
                  source.at_long)) {
    refuse(request, source,
           fmt::format("for {} it takes only YaRN's own attention factor", source.model.family));
  }
  return fit;
}

// Reads the new config back as the engine will.
void verify(const ExportRequest& request, const Source& source, const Json& config,
            const Notify& notify) {
  const Reading reading = read_as(*request.engine, make_outline(config, "the exported config"));
  if (!reading.findings.faults.empty()) refuse(request, source, reading.findings.faults.front());
  if (!equivalent(reading.at_long, source.at_long))
    refuse(request, source, "its factors would differ");
  for (const std::string& warning : reading.findings.warnings) notify("Warning: " + warning);
  if (!equivalent(reading.at_short, source.at_short)) {
    notify("Short inputs will run under the long factors; the run's short_loss gives the cost");
  }
}

// Small files are copied, so that editing the export cannot change the source.
void fill_folder(const Source& source, const Json& config, const fs::path& out) {
  constexpr uintmax_t kLargestCopy = 1 << 20;
  fs::create_directory(out);
  for (const fs::directory_entry& entry : fs::directory_iterator(source.folder)) {
    const std::string name = entry.path().filename();
    if (!entry.is_regular_file() || name == kConfigFile || name.starts_with('.')) continue;
    if (name == "tokenizer_config.json") {
      Json settings = read_json(entry.path());
      const Json most =
          settings.contains("model_max_length") ? settings["model_max_length"] : Json();
      if (most.is_number() && most < source.length) settings["model_max_length"] = source.length;
      write_json(out / name, settings);
    } else if (name.ends_with(".safetensors") || entry.file_size() > kLargestCopy) {
      fs::create_symlink(fs::canonical(entry.path()), out / name);
    } else {
      write_atomically(out / name, read_bytes(entry.path()));
    }
  }
  write_json(out / kConfigFile, config);
}

void check_gguf(const Gguf& gguf, const std::string& architecture, const ExportRequest& request,
                const Source& source) {
  const std::string name = request.gguf->string();
  if (gguf.number("split.count").value_or(1) > 1) {
    throw InputError("{} is one part of a split file; join them with llama-gguf-split --merge",
                     name);
  }
  const Fields config(source.model.config, source.model.source);
  const auto expect = [&](const char* key, double wanted, double otherwise) {
    const double found = gguf.number(architecture + key).value_or(otherwise);
    if (static_cast<float>(found) == static_cast<float>(wanted)) return;
    throw InputError("{} is not this model: its {}{} is {}, and the model's {}", name, architecture,
                     key, found, wanted);
  };
  const auto width = static_cast<double>(source.model.rotary_width);
  expect(".block_count", config.number("num_hidden_layers"), 0);
  expect(".embedding_length", config.number("hidden_size"), 0);
  expect(".rope.dimension_count", width, width);
  expect(".rope.freq_base", source.rotary.base, 10000);
}

// `rope_freqs.weight` and YaRN both apply at every length.
Gguf rescaled_gguf(const ExportRequest& request, const Source& source) {
  Gguf gguf(*request.gguf);
  const std::string architecture = gguf.text("general.architecture").value_or("");
  check_gguf(gguf, architecture, request, source);
  const std::string scaling = architecture + ".rope.scaling.";
  gguf.erase_starting_with(scaling);
  gguf.erase_starting_with(architecture + ".rope.scale_linear");
  gguf.erase_starting_with("rope_f");  // rope_freqs, rope_factors_long and rope_factors_short.
  gguf.set(architecture + ".context_length", static_cast<uint32_t>(source.length));
  double attention = source.at_long.attention_factor;
  if (request.engine->takes_vector(source.model.family)) {
    if (architecture == "llama") {
      gguf.add_vector("rope_freqs.weight", source.at_long.factors);
    } else if (architecture == "phi3") {
      gguf.add_vector("rope_factors_long.weight", source.at_long.factors);
      gguf.add_vector("rope_factors_short.weight", source.at_long.factors);
      gguf.set(scaling + "original_context_length", static_cast<uint32_t>(source.length));
    } else {
      throw InputError(
          "{}: factor vectors are written only for llama.cpp's llama and phi3 architectures, and "
          "this is {}",
          request.gguf->string(), architecture);
    }
  } else {
    const YarnFit fit = as_yarn(request, source);
    gguf.set(scaling + "type", "yarn");
    gguf.set(scaling + "factor", static_cast<float>(fit.factor));
    gguf.set(scaling + "original_context_length", static_cast<uint32_t>(fit.original_length));
    attention /= yarn_attention_factor(fit.factor);
  }
  gguf.set(scaling + "attn_factor", static_cast<float>(attention));
  return gguf;
}

void publish(const fs::path& out, const std::function<void(const fs::path&)>& write) {
  const fs::path partial = fmt::format("{}.{}.partial", out.string(), getpid());
  try {
    fs::create_directories(out.parent_path());
    write(partial);
    fs::rename(partial, out);
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
    throw;
  }
}

}  // namespace

Exported export_model(const ExportRequest& request, const Notify& notify) {
  const Engine& engine = *request.engine;
  if (engine.takes_gguf != request.gguf.has_value()) {
    throw InputError("{}", engine.takes_gguf
                               ? "llama.cpp's converter drops the factors, so convert the original "
                                 "model first and give that file as --gguf"
                               : "--gguf goes only with --engine llama.cpp");
  }
  fs::path out = fs::weakly_canonical(fs::absolute(request.out));
  if (!out.has_filename()) out = out.parent_path();
  if (fs::exists(out) && (engine.takes_gguf || !fs::is_directory(out) || !fs::is_empty(out))) {
    throw InputError("--out {} exists; give a new path", request.out.string());
  }
  Source source = open_source(request, notify);
  const Restriction restriction = engine.restriction(source.model.family);
  const bool vector = restriction != Restriction::yarn && restriction != Restriction::plain_yarn;
  const bool fixed =
      request.static_form || engine.takes_gguf || source.length == source.rotary.original_length;

  if (engine.takes_gguf) {
    const Gguf gguf = rescaled_gguf(request, source);
    publish(out, [&](const fs::path& path) { gguf.write(path); });
  } else {
    Rotary rotary = source.rotary;
    if (fixed) rotary.original_length = source.length;
    const Json dict = vector ? longrope_dict(fixed ? source.at_long : source.at_short,
                                             source.at_long, rotary.original_length, source.length)
                             : yarn_dict(as_yarn(request, source));
    Json config =
        with_scaling(read_json(source.folder / kConfigFile), dict, rotary.base, source.length);
    if (engine.bare_longrope.has(source.model.family)) {
      Json& bare = config["rope_scaling"] = Json::object();
      for (const char* key : {"type", "short_factor", "long_factor"}) bare[key] = dict[key];
    }
    verify(request, source, config, notify);
    publish(out, [&](const fs::path& path) { fill_folder(source, config, path); });
  }
  return {!vector ? "yarn"
          : fixed ? "static"
                  : "portable",
          source.length, engine.serve_command(request.out.string(), source.length)};
}

}  // namespace ropesearch
