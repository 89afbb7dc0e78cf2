// Command-line parsing, and the options that several subcommands share.
#pragma once

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/value_semantic.hpp>
#include <boost/program_options/variables_map.hpp>
#include <optional>

#include "eval/hub/hub.h"
#include "eval/io/count.h"
#include "eval/model/workers.h"
#include "eval/text/corpus.h"

namespace ropesearch::cli {

namespace po = boost::program_options;

// Options are declared as text, and converted here so that every error names its flag.
class Arguments {
 public:
  Arguments(po::variables_map values, std::vector<std::string> command_line)
      : values_(std::move(values)), command_line_(std::move(command_line)) {}

  const std::vector<std::string>& command_line() const { return command_line_; }

  // Whether the user gave it, as a flag or in `--config`.
  bool given(const std::string& name) const;
  bool flag(const std::string& name) const;
  // These throw InputError if the option is absent and has no default.
  std::string text(const std::string& name) const;
  std::vector<std::string> texts(const std::string& name) const;
  std::vector<fs::path> paths(const std::string& name) const;
  // As parse_count.
  int64_t count(const std::string& name, int64_t least = 1, int64_t most = INT32_MAX) const;
  std::optional<int64_t> optional_count(const std::string& name, int64_t least = 1,
                                        int64_t most = INT32_MAX) const;
  // Finite, and at least zero.
  std::optional<double> optional_number(const std::string& name) const;
  // Such as 90, 45s or 3h30m.
  double seconds(const std::string& name) const;

 private:
  const po::variable_value& required(const std::string& name) const;

  po::variables_map values_;
  std::vector<std::string> command_line_;
};

// An option's value: `name` is its placeholder in the help.
po::typed_value<std::string>* value(const char* name, const char* otherwise = nullptr);

// Writes `json` under --json, and else `text`.
void print_result(const Arguments& arguments, const Json& json, const std::string& text);

inline constexpr const char* kEngineHelp =
    "transformers, transformers4, vllm, sglang, llama.cpp, mlx or tensorrt-llm";

// --model and --original-length.
void add_model_options(po::options_description& options);
fs::path model_folder(const Arguments& arguments, ModelFiles files = ModelFiles::all);
Model open_model(const Arguments& arguments, const fs::path& folder);

// --device, --dtype, --attention and --max-memory.
void add_device_options(po::options_description& options);
WorkerRequest worker_request(const Arguments& arguments);

// --data, --text-field and --pack.
void add_data_options(po::options_description& options);
CorpusSource corpus_source(const Arguments& arguments);

// --needle and --needles. The count is checked against the wording.
void add_needle_options(po::options_description& options);
int64_t needle_count(const Arguments& arguments);

}  // namespace ropesearch::cli
