#include "search/engines/gguf_reading.h"

#include <fmt/ranges.h>

#include "eval/model/gguf.h"
#include "eval/rope/rules.h"

namespace ropesearch {
namespace {

constexpr const char* kOneList = "rope_freqs.weight";
constexpr const char* kShortList = "rope_factors_short.weight";
constexpr const char* kLongList = "rope_factors_long.weight";
// The first load the one list, or under the type longrope the two. Phi-3 always loads the two.
constexpr Words kEitherLists{"llama mistral3 granite minicpm"};
constexpr Words kNoLists{
    "qwen2 qwen2moe qwen3 qwen3moe qwen3vl qwen3vlmoe qwen35 qwen35moe smollm3 gptneox olmo2 gemma "
    "gemma2 gemma3 gpt-oss glm4 glm4moe minimax-m2 phi2 stablelm starcoder2 command-r"};

class Reader {
 public:
  explicit Reader(const fs::path& path)
      : file_(path), name_(file_.text("general.architecture").value_or("")) {}

  GgufModel read() {
    found_.known = kEitherLists.has(name_) || kNoLists.has(name_) || name_ == "phi3";
    read_shape();
    read_rope();
    return found_;
  }

 private:
  std::optional<double> number(const std::string& key) const {
    return file_.number(name_ + "." + key);
  }

  int64_t count(const std::string& key, std::optional<int64_t> otherwise = {}) const {
    const std::optional<double> value = number(key);
    if (!value && otherwise) return *otherwise;
    if (value && *value >= 1 && *value <= INT32_MAX) return std::llround(*value);
    throw InputError("{}: expected a count as {}.{}; is it a language model's file?",
                     file_.path().string(), name_, key);
  }

  void fault(std::string text) { found_.findings.faults.push_back(std::move(text)); }

  void read_shape() {
    Architecture& shape = found_.shape;
    shape = {
        .model_type = name_, .hidden = count("embedding_length"), .layers = count("block_count")};
    const int64_t heads = count("attention.head_count", 1);
    const int64_t key = count("attention.key_length", shape.hidden / heads);
    const int64_t widths = key + count("attention.value_length", key);
    shape.rotary_width = count("rope.dimension_count", key);
    if (shape.rotary_width < 2 || shape.rotary_width > kMaxHeadDim || widths > 4 * kMaxHeadDim) {
      throw InputError("{}: the rotary width is {}; expected 2 to {}", file_.path().string(),
                       shape.rotary_width, kMaxHeadDim);
    }
    if (!found_.known || file_.has_key_with("sliding_window") || file_.has_key_with(".ssm.") ||
        number("nextn_predict_layers").value_or(0) > 0)
      shape.not_known.cache = "what each layer keeps is in llama.cpp's code, and not in the file";
    ModelSize& size =
        shape.size = {.full_layers = shape.layers,
                      .cached_values = count("attention.head_count_kv", heads) * widths,
                      .attention_width = heads * widths};
    const double chosen =
        number("expert_used_count").value_or(0) / std::max(number("expert_count").value_or(1), 1.0);
    for (const Gguf::Tensor& tensor : file_.tensors()) {
      if (tensor.shape.size() < 2) continue;
      size.parameters += tensor.elements();
      if (tensor.name == "token_embd.weight") shape.vocabulary = tensor.shape[1];
      if (!tensor.name.starts_with("blk.")) continue;
      size.active_parameters +=
          tensor.elements() * (tensor.name.find("_exps") == std::string::npos ? 1 : chosen);
    }
  }

  // The factors of that tensor, where llama.cpp takes them.
  Scaling list(const char* name, bool loaded, const Rotary& rotary) {
    const Gguf::Tensor* tensor = file_.tensor(name);
    if (tensor == nullptr) return no_scaling(rotary);
    Scaling scaling{file_.values(*tensor, rotary.pairs)};
    const auto usable = [](float factor) { return factor > 0 && std::isfinite(factor); };
    if (!loaded) {
      fault(fmt::format("llama.cpp will not load it: {} has no use for {} here", name_, name));
    } else if (tensor->shape != std::vector{rotary.pairs} || tensor->type != 0 ||
               !std::ranges::all_of(scaling.factors, usable)) {
      fault(fmt::format("{} must be {} positive F32 factors", name, rotary.pairs));
    } else {
      return scaling;
    }
    return no_scaling(rotary);
  }

  Scaling closed_form(const std::string& type, const Rotary& rotary) {
    const double written =
        number("rope.scaling.factor").value_or(number("rope.scale_linear").value_or(0));
    const double factor = written == 0 || type == "none" ? 1 : written;
    if (!Words{"none linear yarn longrope"}.has(type))
      fault(fmt::format("llama.cpp has no scaling of the type \"{:.32}\", and will stop", type));
    if (!(factor >= 1)) fault(fmt::format("the factor {} shortens the window", factor));
    Reading& reading = found_.reading;
    reading.type = type == "yarn" ? RopeType::yarn
                   : factor == 1  ? RopeType::plain
                                  : RopeType::linear;
    // Other architectures read these.
    for (const char* key : {"yarn_beta_fast", "yarn_beta_slow", "yarn_attn_factor",
                            "yarn_ext_factor", "yarn_log_multiplier"}) {
      if (!number(std::string("rope.scaling.") + key)) continue;
      reading.ignored_keys.emplace_back(key);
      if (name_ == "mistral3") found_.known = false;
    }
    if (!found_.known) reading.ignored_keys.clear();
    if (!reading.ignored_keys.empty() && type == "yarn") {
      found_.findings.warnings.push_back(
          fmt::format("for {}, llama.cpp takes its own YaRN and not {}", name_,
                      fmt::join(reading.ignored_keys, ", ")));
    }
    Scaling scaling =
        type == "yarn" ? yarn_scaling(rotary, factor) : linear_scaling(rotary, factor);
    scaling.attention_factor *= static_cast<float>(number("rope.scaling.attn_factor").value_or(1));
    return scaling;
  }

  void read_rope() {
    Reading& reading = found_.reading;
    reading.base = number("rope.freq_base").value_or(kDefaultBase);
    if (!(reading.base > 1) || !std::isfinite(reading.base))
      throw InputError("{}: its base is {}; expected over 1", file_.path().string(), reading.base);
    reading.max_length = count("context_length");
    reading.original_length = count("rope.scaling.original_context_length", reading.max_length);
    const Rotary rotary{found_.shape.rotary_width / 2, reading.base, reading.original_length};
    const std::string type = file_.text(name_ + ".rope.scaling.type").value_or("linear");
    const Scaling form = closed_form(type, rotary);
    const bool two = name_ == "phi3" || (type == "longrope" && !kNoLists.has(name_));
    const bool one = !two && !kNoLists.has(name_);
    const Scaling below = compose(list(kOneList, one || !found_.known, rotary), form);
    const Scaling at_short = compose(list(kShortList, two || !found_.known, rotary), below);
    const Scaling at_long = compose(list(kLongList, two || !found_.known, rotary), below);
    if (file_.tensor(kOneList) != nullptr || file_.tensor(kLongList) != nullptr)
      reading.type = RopeType::longrope;
    // The context's size picks the list, and not the prompt's.
    reading.at_long = reading.max_length > reading.original_length ? at_long : at_short;
    reading.at_short = reading.at_long;
    check_reach(type == "longrope");
    found_.rope = {.rotary = {rotary.pairs, rotary.base, reading.max_length},
                   .original_length_source = name_ + ".context_length",
                   .max_positions = reading.max_length,
                   .scaling = always(reading.at_long),
                   .folded = reading.at_long};
  }

  void check_reach(bool named_longrope) {
    const Reading& reading = found_.reading;
    const float stretch = std::ranges::max(reading.at_long.factors);
    if (stretch <= 1 && (named_longrope || reading.max_length > reading.original_length)) {
      fault(
          fmt::format("it has no factors for its length of {}; use `ropesearch export --engine "
                      "llama.cpp`",
                      reading.max_length));
    }
    if (reading.type != RopeType::yarn || stretch <= 1 ||
        reading.max_length > reading.original_length)
      return;
    found_.findings.warnings.push_back(
        fmt::format("YaRN's factor applies, but the length is still {}, past which llama-server "
                    "does not go",
                    reading.max_length));
  }

  Gguf file_;
  std::string name_;
  GgufModel found_;
};

}  // namespace

GgufModel read_gguf_model(const fs::path& path) { return Reader(path).read(); }

Check check_gguf(const fs::path& path) {
  const GgufModel model = read_gguf_model(path);
  return {
      .family = model.shape.model_type,
      .known = model.known,
      .reading = model.reading,
      .serve = find_engine("llama.cpp").serve_command(Gguf(path).path(), model.reading.max_length),
      .findings = model.findings};
}

}  // namespace ropesearch
