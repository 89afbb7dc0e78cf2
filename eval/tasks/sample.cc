#include "eval/tasks/sample.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "eval/data/padding.h"
#include "eval/io/fields.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kSpansKey = "scored_spans";
constexpr int kNotScored = -100;  // PyTorch's ignore_index.
// Of one file, which is held whole.
constexpr int64_t kMostSequences = 1 << 20;
constexpr int64_t kMostTokens = 1 << 28;

int64_t tokens_in(const Spans& spans) {
  int64_t count = 0;
  for (size_t i = 0; i < spans.size(); i += 2) count += spans[i + 1] - spans[i];
  return count;
}

std::vector<Token> read_ids(const Fields& object, const char* what, int64_t vocabulary) {
  const std::vector<int64_t> ids = object.indices("input_ids", vocabulary);
  if (ids.size() < 2) throw InputError("{}: a {} needs at least 2 tokens", object.source(), what);
  return {ids.begin(), ids.end()};
}

void read_branch(const Fields& object, int64_t vocabulary, Sample& sample) {
  Branch branch{object.count("at", {}, 0), read_ids(object, "branch", vocabulary),
                object.count("answer_begin", 1)};
  if (const int64_t length = std::ssize(sample.input.context.tokens); branch.at > length) {
    throw InputError(R"({}: "at" is {}; expected 0 to {}, which is the line's length)",
                     object.source(), branch.at, length);
  }
  if (branch.scored_tokens() < 1) {
    throw InputError(R"({}: "answer_begin" is {}; expected 1 to {}, its last token)",
                     object.source(), branch.first_scored, branch.tokens.size() - 1);
  }
  sample.input.branches.push_back(std::move(branch));
  sample.kinds.push_back(object.has("answer_begin") ? object.text("kind", "answer") : "");
}

void read_branches(const Json& list, const std::string& source, int64_t vocabulary,
                   Sample& sample) {
  if (!list.is_array()) {
    throw InputError(R"({}: expected "branches": [{{"at": n, "input_ids": [...]}}], found {})",
                     source, list.type_name());
  }
  if (std::ssize(list) > kMostBranches) {
    throw InputError("{}: {} branches, and the limit is {}; spread them over several lines", source,
                     list.size(), kMostBranches);
  }
  for (size_t i = 0; i < list.size(); ++i)
    read_branch({list[i], fmt::format("{}: branch {}", source, i + 1)}, vocabulary, sample);
}

// The tokens that transformers would score.
Spans labelled_spans(const Json& line, const std::string& source, std::span<const Token> tokens) {
  const auto labels = line.find("labels");
  if (labels == line.end() || !labels->is_array() ||
      std::ranges::count(*labels, Json(kNotScored)) == 0)
    return {1, std::ssize(tokens)};
  const auto fits = [](const Json& label, Token id) { return label == kNotScored || label == id; };
  if (!std::ranges::equal(*labels, tokens, fits)) {
    throw InputError(R"({}: expected "labels" to be the "input_ids", not shifted, or {} in places)",
                     source, kNotScored);
  }
  Spans spans;
  for (int64_t at = 1; at < std::ssize(tokens); ++at) {
    if ((*labels)[at] == kNotScored) continue;
    if (spans.empty() || spans.back() < at) spans.insert(spans.end(), {at, at});
    ++spans.back();
  }
  if (spans.empty()) throw InputError(R"({}: by its "labels", no token is scored)", source);
  return spans;
}

// Padding before a position leaves it in doubt whether the position counts the padding.
void check_positions(const Json& line, const std::string& source) {
  if (std::ranges::is_partitioned(line["attention_mask"], std::not_fn(is_padding))) return;
  for (const char* key : {"branches", "facts", kSpansKey}) {
    if (!line.contains(key)) continue;
    throw InputError(R"({}: "{}" goes only with padding on the right; remove the padding)", source,
                     key);
  }
}

Sample parse_sample(const Json& json, const std::string& source, int64_t vocabulary) {
  const Fields line(json, source);
  Sample sample;
  sample.input.context.tokens = read_ids(line, "sequence", vocabulary);
  const int64_t length = std::ssize(sample.input.context.tokens);
  if (line.has("branches")) read_branches(json["branches"], source, vocabulary, sample);
  if (line.has("facts")) sample.facts = line.indices("facts", length + 1);
  if (sample.facts.size() % 2 != 0 || !std::ranges::is_sorted(sample.facts)) {
    throw InputError(R"({}: expected "facts" to be ascending begin, end pairs)", source);
  }
  if (!line.has(kSpansKey)) {
    sample.input.sums[kText] = labelled_spans(json, source, sample.input.context.tokens);
    return sample;
  }
  const Fields parts = line.object(kSpansKey);
  int64_t scored = 0;
  for (const Part part : {kText, kShortText, kNeedle}) {
    Spans& ends = sample.input.sums[part];
    if (parts.has(kPartNames[part])) ends = parts.indices(kPartNames[part], length + 1);
    if (ends.size() % 2 != 0 || !std::ranges::is_sorted(ends) || std::ranges::count(ends, 0) > 0) {
      throw InputError("{}: expected ascending begin, end pairs from 1 on", parts.source());
    }
    scored += sample.scored_tokens(part);
  }
  if (scored == 0) throw InputError("{}: no token is scored", parts.source());
  return sample;
}

}  // namespace

PartLosses mean_of(std::span<const PartLosses> losses) {
  PartLosses mean{};
  for (const PartLosses& one : losses) {
    for (int part = 0; part < kParts; ++part)
      mean[part] += one[part] / static_cast<double>(losses.size());
  }
  return mean;
}

std::vector<Token> Sample::text() const {
  const auto begin = input.context.tokens.begin();
  std::vector<Token> tokens;
  int64_t used = 0;
  for (size_t i = 0; i < facts.size(); used = facts[i + 1], i += 2)
    tokens.insert(tokens.end(), begin + used, begin + facts[i]);
  tokens.insert(tokens.end(), begin + used, input.context.tokens.end());
  return tokens;
}

int64_t Sample::length() const {
  int64_t longest = std::ssize(input.context.tokens);
  for (size_t i = 0; i < kinds.size(); ++i) {
    const Branch& branch = input.branches[i];
    if (!kinds[i].empty()) longest = std::max(longest, branch.at + std::ssize(branch.tokens));
  }
  return longest;
}

int64_t Sample::scored_tokens(Part part) const {
  int64_t count = tokens_in(input.sums[part]);
  for (size_t i = 0; part == kNeedle && i < kinds.size(); ++i) {
    if (!kinds[i].empty()) count += input.branches[i].scored_tokens();
  }
  return count;
}

PartLosses Sample::losses(const PassResult& result) const {
  PartLosses means{};
  for (const Part part : {kText, kShortText, kNeedle}) {
    const int64_t count = scored_tokens(part);
    if (count == 0) continue;
    double sum = result.sums.at(part);
    for (size_t i = 0; part == kNeedle && i < kinds.size(); ++i) {
      if (!kinds[i].empty()) sum += result.branches.at(i).loss;
    }
    means[part] = sum / static_cast<double>(count);
  }
  return means;
}

void Sample::add_profile() {
  const int64_t whole = length();
  for (int64_t bin = 0; bin < kProfileBins; ++bin) {
    Spans band;
    for (const Part part : {kShortText, kText}) {
      const Spans& spans = input.sums[part];
      for (size_t i = 0; i < spans.size(); i += 2) {
        const int64_t begin = std::max(spans[i], ceil_div(bin * whole, kProfileBins));
        const int64_t end = std::min(spans[i + 1], ceil_div((bin + 1) * whole, kProfileBins));
        if (begin < end) band.insert(band.end(), {begin, end});
      }
    }
    input.sums.push_back(std::move(band));
  }
}

std::vector<double> mean_profile(std::span<const Sample* const> samples,
                                 std::span<const PassResult> results) {
  std::vector<double> means(kProfileBins);
  std::vector<double> counts(kProfileBins);
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::vector<Spans>& sums = samples[i]->input.sums;
    for (size_t sum = kParts; sum < sums.size(); ++sum) {
      if (sums[sum].empty()) continue;
      means[sum - kParts] += results[i].sums.at(sum) / static_cast<double>(tokens_in(sums[sum]));
      ++counts[sum - kParts];
    }
  }
  std::ranges::transform(means, counts, means.begin(), std::divides());
  return means;
}

std::vector<Sample> read_samples(const fs::path& path, int64_t vocabulary) {
  std::vector<Sample> samples;
  int64_t sequences = 0;
  int64_t tokens = 0;
  read_json_lines(path, [&](const Json& line, const std::string& source) {
    const std::optional<Json> unpadded = without_padding(line, "input_ids", source);
    if (unpadded) check_positions(line, source);
    const PassInput& input =
        samples.emplace_back(parse_sample(unpadded ? *unpadded : line, source, vocabulary)).input;
    sequences += 1 + std::ssize(input.branches);
    tokens += input.tokens();
    if (sequences > kMostSequences || tokens > kMostTokens) {
      throw InputError(
          "{}: past the limit of {}M lines and branches, or {}M tokens; split the file", source,
          kMostSequences >> 20, kMostTokens >> 20);
    }
  });
  if (samples.empty()) {
    throw InputError(R"({}: empty; expected a line {{"input_ids": [...]}} for each sequence)",
                     path.string());
  }
  return samples;
}

std::string sample_line(const Sample& sample) {
  const PassInput& input = sample.input;
  Json line = {{"document", sample.document}, {kSpansKey, Json::object()}};
  for (int part = 0; part < kParts; ++part) {
    if (!input.sums[part].empty()) line[kSpansKey][kPartNames[part]] = input.sums[part];
  }
  if (!sample.facts.empty()) line["facts"] = sample.facts;
  line["input_ids"] = input.context.tokens;
  for (size_t i = 0; i < input.branches.size(); ++i) {
    const Branch& branch = input.branches[i];
    Json object = {{"at", branch.at}, {"input_ids", branch.tokens}};
    if (!sample.kinds.at(i).empty())
      object.update({{"answer_begin", branch.first_scored}, {"kind", sample.kinds[i]}});
    line["branches"].push_back(std::move(object));
  }
  return json_line(line);
}

}  // namespace ropesearch
