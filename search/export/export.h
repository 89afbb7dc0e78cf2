// `export`: a model folder or a GGUF file on which an engine runs exactly the scaling that was
// scored.
#pragma once

#include <optional>

#include "eval/io/files.h"
#include "kernels/notify.h"
#include "search/engines/engines.h"

namespace ropesearch {

struct ExportRequest {
  std::string scaling;  // A run folder, or anything else that `--scaling` takes.
  const Engine* engine = nullptr;
  fs::path out;
  std::optional<fs::path> model_folder;  // By default, the run's.
  std::optional<int64_t> target_length;  // By default, the run's or else the model's.
  std::optional<fs::path> gguf;
  bool static_form = false;
};

enum class Form {
  portable,  // Short and long factors, which switch at the original length.
  fixed,     // The long factors at every length: the static form.
  yarn,      // YaRN's three numbers.
};

std::string_view name_of(Form form);

struct Exported {
  Form form = Form::portable;
  int64_t length = 0;
  std::string serve;
};

// `out` appears whole or not at all. Throws InputError, with the way out, if the engine would run
// anything else.
Exported export_model(const ExportRequest& request, const Notify& notify);

}  // namespace ropesearch
