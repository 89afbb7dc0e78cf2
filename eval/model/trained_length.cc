#include "eval/model/trained_length.h"

#include <cmath>

#include "eval/model/text_config.h"

namespace ropesearch {

std::optional<TrainedLength> find_trained_length(const TextConfig& text) {
  const RopeSettings& rope = text.rope;
  const RopeParameters dict = rope.parameters();
  if (!rope.max_positions || rope.dual_chunks) return std::nullopt;
  const std::string type = dict.rope_type.value_or(dict.type.value_or("default"));
  if (type == name_of(RopeType::plain))
    return find_overstated(text.model_type, *rope.max_positions);
  // Linear scaling alone does not say whether the stated length is the one before it or after it.
  const Json longer = text.json.value("max_sequence_length", Json());
  if (type != name_of(RopeType::linear) || !longer.is_number_integer()) return std::nullopt;
  const auto stated = static_cast<double>(*rope.max_positions);
  const double reach = std::min(longer.get<double>(), dict.factor.value_or(1) * stated);
  if (reach <= stated || reach > INT32_MAX) return std::nullopt;
  return TrainedLength{std::llround(reach),
                       "the reach of the shipped linear scaling, by max_sequence_length"};
}

RopeConfig with_trained_length(RopeConfig rope, const std::optional<TrainedLength>& trained) {
  if (trained) {
    rope.rotary.original_length = trained->length;
    rope.original_length_source = trained->reason;
  }
  return rope;
}

}  // namespace ropesearch
