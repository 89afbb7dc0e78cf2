#include "eval/model/quantisation_config.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <nlohmann/json.hpp>

#include "eval/io/fields.h"
#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr Words kMethods{"fp8 compressed-tensors mxfp4 modelopt awq gptq"};

[[noreturn]] void refuse(const std::string& source, const std::string& cause) {
  throw InputError(
      "{}: these quantised weights are not read: {}. Use the model's bf16 checkpoint, or one in "
      "FP8, compressed-tensors, MXFP4, NVFP4, AWQ or GPTQ",
      source, cause);
}

// In lower case. It is empty if the key is absent.
std::string choice(const Fields& config, const char* key, Words known) {
  const std::string found = config.text(key, "");
  std::string lower = boost::to_lower_copy(found);
  if (found.empty() || known.has(lower)) return lower;
  refuse(config.source(), fmt::format("{} is \"{:.40}\", and not one of {}", key, found,
                                      boost::replace_all_copy(std::string(known.text), " ", ", ")));
}

void add_bits(const Fields& config, const char* key, QuantisationConfig& read) {
  const int64_t bits = config.count(key);
  if (bits != 4 && bits != 8)
    refuse(config.source(), fmt::format("{} is {}, and not 4 or 8", key, bits));
  read.bits.push_back(static_cast<int>(bits));
}

// A size of -1 means whole rows.
void add_group(const Fields& config, QuantisationConfig& read) {
  if (config.number("group_size", -1) != -1) read.blocks.push_back({1, config.count("group_size")});
}

void add_block(const Fields& config, const char* key, QuantisationConfig& read) {
  if (!config.has(key)) return;
  const std::vector<int64_t> sides = config.indices(key, INT32_MAX);
  if (sides.size() != 2 || sides[0] == 0 || sides[1] == 0)
    throw InputError("{}: expected \"{}\" to be two sizes above 0", config.source(), key);
  read.blocks.push_back({sides[0], sides[1]});
}

void read_compressed_tensors(const Fields& config, QuantisationConfig& read) {
  constexpr Words kFormats{
      "dense float-quantized int-quantized naive-quantized pack-quantized nvfp4-pack-quantized "
      "mxfp4-pack-quantized mixed-precision"};
  choice(config, "format", kFormats);
  if (config.has("sparsity_config")) choice(config.object("sparsity_config"), "format", {"dense"});
  if (config.has("transform_config") && !config.object("transform_config").keys().empty())
    refuse(config.source(), "it has a transform_config, whose rotations are not run");
  if (!config.has("config_groups")) return;
  const Fields groups = config.object("config_groups");
  read.always_asymmetric = !groups.keys().empty();
  for (const std::string& name : groups.keys()) {
    const Fields group = groups.object(name);
    choice(group, "format", kFormats);
    if (!group.has("weights")) continue;
    const Fields weights = group.object("weights");
    choice(weights, "type", {"int float"});
    add_bits(weights, "num_bits", read);
    add_group(weights, read);
    add_block(weights, "block_structure", read);
    if (weights.flag("symmetric", true)) read.always_asymmetric = false;
  }
}

void read_awq(const Fields& config, QuantisationConfig& read) {
  for (const char* key : {"version", "format"}) choice(config, key, {"gemm"});
  add_bits(config, "bits", read);
  add_group(config, read);
}

void read_gptq(const Fields& config, QuantisationConfig& read) {
  const char* key = config.has("checkpoint_format") ? "checkpoint_format" : "format";
  read.lowered_zeros = choice(config, key, {"gptq gptq_v2"}) != "gptq_v2";
  add_bits(config, "bits", read);
  add_group(config, read);
  if (!config.has("dynamic")) return;
  const Fields patterns = config.object("dynamic");
  for (const std::string& pattern : patterns.keys()) {
    const Fields own = patterns.object(pattern);
    if (pattern.starts_with("-:")) continue;  // Those modules are not quantised.
    if (own.number("bits", 16) != 16) add_bits(own, "bits", read);
    add_group(own, read);
  }
}

QuantisationConfig read_method(const Fields& config, const char* otherwise) {
  QuantisationConfig read{choice(config, "quant_method", kMethods)};
  if (read.method.empty()) read.method = config.has("quant_algo") ? "modelopt" : otherwise;
  if (read.method.empty()) refuse(config.source(), "it names no quant_method");
  if (read.method == "compressed-tensors") read_compressed_tensors(config, read);
  if (read.method == "awq") read_awq(config, read);
  if (read.method == "gptq") read_gptq(config, read);
  if (read.method == "fp8") {
    add_block(config, "weight_block_size", read);
    read.power_of_two_scales = config.text("scale_fmt", "") == "ue8m0";
  }
  if (read.method == "modelopt") {
    choice(config, "quant_algo",
           {"fp8 fp8_per_channel_per_token nvfp4 w4a16_nvfp4 mixed_precision"});
  }
  return read;
}

}  // namespace

QuantisationConfig parse_quantisation(const Json& whole, const std::string& source) {
  std::vector<Fields> places = {{whole, source}};
  if (places[0].has("text_config")) places.push_back(places[0].object("text_config"));
  for (const Fields& config : places) {
    if (config.has("quantization")) refuse(config.source(), "\"quantization\" is mlx's own format");
    if (config.has("quantization_config"))
      return read_method(config.object("quantization_config"), "");
  }
  return {};
}

QuantisationConfig read_quantisation(const fs::path& folder) {
  if (const fs::path path = folder / "config.json"; fs::exists(path)) {
    QuantisationConfig read = parse_quantisation(read_json(path), path.string());
    if (!read.method.empty()) return read;
  }
  for (const auto& [name, method] :
       {std::pair{"hf_quant_config.json", "modelopt"}, std::pair{"quantize_config.json", "gptq"}}) {
    if (!fs::exists(folder / name)) continue;
    const Json json = read_json(folder / name);
    const Fields config(json, (folder / name).string());
    return read_method(config.has("quantization") ? config.object("quantization") : config, method);
  }
  return {};
}

}  // namespace ropesearch
