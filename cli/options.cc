#include "cli/options.h"

#include <charconv>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/progress.h"
#include "eval/tasks/needle.h"
#include "kernels/error.h"

namespace ropesearch::cli {

bool Arguments::given(const std::string& name) const {
  return !values_[name].empty() && !values_[name].defaulted();
}

bool Arguments::flag(const std::string& name) const { return values_[name].as<bool>(); }

std::string Arguments::text(const std::string& name) const {
  return required(name).as<std::string>();
}

std::vector<std::string> Arguments::texts(const std::string& name) const {
  return required(name).as<std::vector<std::string>>();
}

std::vector<fs::path> Arguments::paths(const std::string& name) const {
  const std::vector<std::string> written = texts(name);
  return {written.begin(), written.end()};
}

int64_t Arguments::count(const std::string& name, int64_t least, int64_t most) const {
  return parse_count(name, text(name), least, most);
}

std::optional<int64_t> Arguments::optional_count(const std::string& name, int64_t least,
                                                 int64_t most) const {
  return given(name) ? std::optional(count(name, least, most)) : std::nullopt;
}

std::optional<double> Arguments::optional_number(const std::string& name) const {
  if (!given(name)) return std::nullopt;
  const std::string written = text(name);
  const char* end = written.data() + written.size();
  double number = -1;
  if (std::from_chars(written.data(), end, number).ptr != end || !std::isfinite(number) ||
      number < 0) {
    throw InputError("--{} {}: expected a number from 0 on, such as 2.5", name, written);
  }
  return number;
}

double Arguments::seconds(const std::string& name) const {
  constexpr std::string_view kUnits = "smhd";
  constexpr double kSeconds[] = {1, 60, 3600, 86400};
  const std::string written = text(name);
  const char* end = written.data() + written.size();
  double total = 0;
  const char* next = written.data();
  do {
    double number = 0;
    const auto [rest, error] = std::from_chars(next, end, number, std::chars_format::fixed);
    const bool bare = rest == end && next == written.data();
    const size_t unit = bare ? 0 : kUnits.find(static_cast<char>(std::tolower(*rest)));
    if (error != std::errc() || unit == std::string_view::npos || !(number >= 0)) {
      throw InputError("--{} {}: expected a time such as 90s, 45m or 3h30m", name, written);
    }
    total += number * kSeconds[unit];
    next = bare ? end : rest + 1;
  } while (next != end);
  return total;
}

const po::variable_value& Arguments::required(const std::string& name) const {
  if (values_[name].empty()) throw InputError("--{} is required; see --help", name);
  return values_[name];
}

po::typed_value<std::string>* value(const char* name, const char* otherwise) {
  auto* semantic = po::value<std::string>()->value_name(name);
  return otherwise == nullptr ? semantic : semantic->default_value(otherwise);
}

void print_result(const Arguments& arguments, const Json& json, const std::string& text) {
  // Paths need not be UTF-8.
  const auto line = [&] {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  };
  std::cout << (arguments.flag("json") ? line() : text) << std::flush;
}

void add_model_options(po::options_description& options) {
  options.add_options()("model", value("MODEL"), "a Hugging Face folder or hub name")(
      "original-length", value("N"), "the trained window, where the config overstates it");
}

fs::path model_folder(const Arguments& arguments, ModelFiles files) {
  std::optional<ProgressBar> bar;
  std::string current;
  return resolve_model(
      arguments.text("model"), files, [&](const std::string& file, int64_t done, int64_t total) {
        if (std::exchange(current, file) != file) bar.emplace();
        bar->update(fmt::format("Downloading {} ({})", file, format_bytes(total)), done, total);
      });
}

Model open_model(const Arguments& arguments, const fs::path& folder) {
  Model model = load_model(folder);
  RopeConfig& rope = model.config.rope;
  if (const auto length = arguments.optional_count("original-length", 2)) {
    rope.rotary.original_length = *length;
    rope.original_length_source = "--original-length";
  }
  say(fmt::format("Model: {} layers, {} rotary pairs, base {}, original length {} (from {})",
                  model.config.layers, rope.rotary.pairs, rope.rotary.base,
                  rope.rotary.original_length, rope.original_length_source));
  return model;
}

void add_device_options(po::options_description& options) {
  auto add = options.add_options();
  add("device", value("DEVICE", "auto"), "auto, cpu, cuda or cuda:0,1");
  add("dtype", value("DTYPE"), "fp32, bf16 or fp16 (default: fp32 on a CPU, bf16 on a GPU)");
  add("attention", value("PATH", "auto"), "on a GPU: auto, fused (cuDNN) or tiled (cuBLAS)");
  add("max-memory", value("BYTES"), "the most to take on each device, such as 40G");
}

WorkerRequest worker_request(const Arguments& arguments) {
  WorkerRequest request{
      .device = {.device = arguments.text("device"), .attention = arguments.text("attention")},
      .max_memory = arguments.optional_count("max-memory", 1, INT64_MAX)};
  if (arguments.given("dtype")) {
    request.device.dtype = parse_dtype(arguments.text("dtype"));
    if (!request.device.dtype) {
      throw InputError("--dtype {}: expected fp32, bf16 or fp16", arguments.text("dtype"));
    }
  }
  return request;
}

void add_data_options(po::options_description& options) {
  auto add = options.add_options();
  add("data", po::value<std::vector<std::string>>()->multitoken()->value_name("PATH..."),
      "text, JSON Lines (also .gz or .zst), Parquet or folders; may be repeated");
  add("text-field", value("NAME", "text"), "the key or column that holds a document");
  add("pack", po::bool_switch(), "join the documents, instead of skipping short ones");
}

CorpusSource corpus_source(const Arguments& arguments) {
  return {arguments.paths("data"), arguments.text("text-field"), arguments.flag("pack")};
}

void add_needle_options(po::options_description& options) {
  auto add = options.add_options();
  add("needle", value("TEXT", kDefaultNeedle), "a needle's wording");
  add("needles", value("N"), "needles in a sample (default: 3, or 1 for a wording with no {key})");
}

int64_t needle_count(const Arguments& arguments) {
  const std::string wording = arguments.text("needle");
  const bool keyed = wording.find("{key}") < wording.find("{value}");
  const int64_t count = arguments.optional_count("needles", 1, kMaxNeedles).value_or(keyed ? 3 : 1);
  check_wording(wording, count);
  return count;
}

}  // namespace ropesearch::cli
