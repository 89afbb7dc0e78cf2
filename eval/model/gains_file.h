// gains.safetensors: head gains, and the factors that were found with them.
#pragma once

#include "eval/model/config.h"
#include "eval/model/safetensors.h"
#include "eval/rope/spec.h"
#include "kernels/notify.h"

namespace ropesearch {

// A config's list of the gains that its weights hold, by gains_checksum. transformers keeps it
// through fine-tuning.
inline constexpr const char* kFoldedGainsKey = "folded_head_gains";

class GainsFile {
 public:
  // Throws InputError for a file that is damaged or is not one of gains.
  explicit GainsFile(const fs::path& path);

  // Of the weights that were searched. Empty if the file does not say.
  std::string model_fingerprint() const;
  // The rest throw InputError if the file does not suit the model.
  RopeSettings settings(const Rotary& rotary) const;
  HeadGains gains(const ModelConfig& config) const;

 private:
  std::string source_;
  SafetensorsFile file_;
};

// CRC-32, which the Python package can compute too.
std::string gains_checksum(const HeadGains& gains);

// Of the model in `folder`.
std::vector<std::string> folded_gains(const fs::path& folder);
bool holds_gains(const fs::path& folder, const HeadGains& gains);

// As parse_spec, with files of gains. Weights that hold a file's gains already get only its
// factors.
ScalingSpec parse_spec(const std::string& spec, const ModelConfig& config, const fs::path& folder,
                       const Notify& notify);

}  // namespace ropesearch
