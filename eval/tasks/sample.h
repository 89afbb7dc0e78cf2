// A sequence with the tokens that count, and its losses.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "eval/io/files.h"
#include "kernels/tensor.h"

namespace ropesearch {

// One pass measures all three: attention is causal, so a long sample begins with a short one.
enum Part { kText, kShortText, kNeedle, kParts };
inline constexpr std::array<const char*, kParts> kPartNames = {"text", "short_text", "needle"};

// Each part's mean loss a token, or zero for a part that the sample lacks.
using PartLosses = std::array<double, kParts>;

inline constexpr int64_t kProfileBins = 16;

// What a pass reports beside the losses.
enum class Detail {
  none,
  profile,  // The mean text loss in each of kProfileBins bands of positions; NaN without text.
  choices,  // The model's first choice for each token from the first scored one.
};

struct Sample {
  std::string document;
  std::vector<Token> tokens;
  // For each part, its tokens as ascending [begin, end) pairs.
  std::array<std::vector<int64_t>, kParts> spans;
  Detail detail = Detail::none;  // It is neither stored nor hashed.

  int64_t first_scored() const;
  int64_t scored_tokens(Part part) const;
  // `nll` is of tokens[first..].
  PartLosses losses(const std::vector<float>& nll, int64_t first) const;
  std::vector<float> profile(const std::vector<float>& nll, int64_t first) const;
  uint64_t hash() const;
};

// JSON Lines of {"input_ids": [...]}. A line that names no part has all its tokens scored as text.
std::vector<Sample> read_samples(const fs::path& path, int64_t vocabulary);
void write_sample(const fs::path& path, const Sample& sample);

}  // namespace ropesearch
