// `export`: a model folder or a GGUF file on which an engine runs exactly the scaling that was
// scored.
#pragma once

#include <optional>

#include "eval/io/files.h"
#include "eval/pass/workers.h"
#include "kernels/notify.h"
#include "search/engines/engines.h"

namespace ropesearch {

struct ExportRequest {
  std::string scaling;  // A run folder, or anything else that `--scaling` takes.
  const Engine* engine = nullptr;
  fs::path out;
  std::optional<fs::path> model_folder;  // By default, the run's.
  std::optional<int64_t> target_length;  // By default, the one that the scaling is meant for.
  std::optional<int64_t> original_length;
  std::optional<fs::path> gguf;
  bool switching = false;  // Between short and long factors.
  bool link = false;       // To the source's weights.
  bool gains = false;      // The run's winner with head gains. Naming its file says the same.
  WorkerRequest workers;   // To score folded weights.
};

enum class Form {
  portable,  // Short and long factors, which switch at the original length.
  fixed,     // The long factors at every length: the static form.
  // A closed form in the engine's own words.
  yarn,
  linear,
  llama3,
  base,
};

std::string_view name_of(Form form);

// Folded weights beside their source under the unrounded gains.
struct Rescored {
  std::string text;  // What both read.
  int64_t tokens = 0;
  double source_loss = 0;
  double written_loss = 0;
  double token_gap = 0;  // The mean size of the difference in a token's loss.
  double tolerance = 0;  // On the difference of the two losses.
};

struct Exported {
  Form form = Form::portable;
  int64_t length = 0;
  std::string serve;
  // The rise of the loss on short text in percent, as the run's verdict measured it for this form.
  std::optional<double> short_cost;
  std::optional<fs::path> modelfile;  // Ollama's.
  bool unfinished = false;            // Its search.
  std::optional<Rescored> rescored;   // If gains were folded in.
};

// `out` appears whole or not at all. Throws InputError, with the way out, if the engine would run
// anything else.
Exported export_model(const ExportRequest& request, const Notify& notify);

}  // namespace ropesearch
