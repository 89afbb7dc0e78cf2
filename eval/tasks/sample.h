// A pass's input whose losses fall into parts, and the files that hold such inputs.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "eval/io/files.h"
#include "eval/pass/request.h"

namespace ropesearch {

// One pass measures all three: attention is causal, so a long sample begins with a short one.
enum Part { kText, kShortText, kNeedle, kParts };
inline constexpr std::array<const char*, kParts> kPartNames = {"text", "short_text", "needle"};

// Each part's mean loss a token, or zero for a part that the sample lacks.
using PartLosses = std::array<double, kParts>;

PartLosses mean_of(std::span<const PartLosses> losses);

inline constexpr int64_t kProfileBins = 16;
// Of one line of a file.
inline constexpr int64_t kMostBranches = 4096;

struct Sample {
  std::string document;
  // Its first sums are the parts', in their order.
  PassInput input{.sums = std::vector<Spans>(kParts)};
  // For each branch, the kind of fact that it asks for. Those answers belong to the needle part; a
  // branch of no kind belongs to none.
  std::vector<std::string> kinds;
  Spans facts;  // The context's tokens that were planted.

  // The context without them.
  std::vector<Token> text() const;
  // The context's, with its longest question and answer.
  int64_t length() const;
  int64_t scored_tokens(Part part) const;
  PartLosses losses(const PassResult& result) const;

  // Asks for the text's loss in each of kProfileBins equal bands of positions, too.
  void add_profile();
};

// Each band's mean loss, over samples with a profile and their results. NaN where none has text.
std::vector<double> mean_profile(std::span<const Sample* const> samples,
                                 std::span<const PassResult> results);

// JSON Lines, as docs/formats.md gives them. A line that names no part has all its tokens scored as
// text. Throws InputError.
std::vector<Sample> read_samples(const fs::path& path, int64_t vocabulary);
// It leaves out the profile.
std::string sample_line(const Sample& sample);

}  // namespace ropesearch
