#include "eval/tasks/sample.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "eval/io/fields.h"
#include "eval/io/hash.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kSpansKey = "scored_spans";

Sample parse_sample(const Fields& line, int64_t vocabulary) {
  const std::vector<int64_t> ids = line.indices("input_ids", vocabulary);
  const int64_t length = std::ssize(ids);
  if (length < 2) throw InputError("{}: a sequence needs at least 2 tokens", line.source());
  Sample sample{.tokens = {ids.begin(), ids.end()}};
  if (!line.has(kSpansKey)) {
    sample.spans[kText] = {1, length};
    return sample;
  }
  const Fields parts = line.object(kSpansKey);
  for (int part = 0; part < kParts; ++part) {
    if (!parts.has(kPartNames[part])) continue;
    const auto& ends = sample.spans[part] = parts.indices(kPartNames[part], length + 1);
    if (ends.size() % 2 != 0 || !std::ranges::is_sorted(ends) || std::ranges::count(ends, 0) > 0) {
      throw InputError("{}: expected ascending begin, end pairs from 1 on", parts.source());
    }
  }
  if (sample.first_scored() == length) throw InputError("{}: no token is scored", parts.source());
  return sample;
}

}  // namespace

int64_t Sample::first_scored() const {
  int64_t first = std::ssize(tokens);
  for (const Part part : {kText, kShortText, kNeedle}) {
    if (scored_tokens(part) > 0) first = std::min(first, spans[part].front());
  }
  return first;
}

int64_t Sample::scored_tokens(Part part) const {
  int64_t count = 0;
  for (size_t i = 0; i < spans[part].size(); i += 2) count += spans[part][i + 1] - spans[part][i];
  return count;
}

PartLosses Sample::losses(const std::vector<float>& nll, int64_t first) const {
  PartLosses means{};
  for (const Part part : {kText, kShortText, kNeedle}) {
    const int64_t count = scored_tokens(part);
    if (count == 0) continue;
    for (size_t i = 0; i < spans[part].size(); i += 2) {
      means[part] = std::accumulate(nll.begin() + (spans[part][i] - first),
                                    nll.begin() + (spans[part][i + 1] - first), means[part]);
    }
    means[part] /= static_cast<double>(count);
  }
  return means;
}

std::vector<float> Sample::profile(const std::vector<float>& nll, int64_t first) const {
  std::array<double, kProfileBins> sums{};
  std::array<double, kProfileBins> counts{};
  for (const Part part : {kText, kShortText}) {
    for (size_t i = 0; i < spans[part].size(); i += 2) {
      for (int64_t at = spans[part][i]; at < spans[part][i + 1]; ++at) {
        const int64_t bin = at * kProfileBins / std::ssize(tokens);
        sums[bin] += nll[at - first];
        ++counts[bin];
      }
    }
  }
  std::vector<float> means(kProfileBins);
  std::ranges::transform(sums, counts, means.begin(), std::divides());
  return means;
}

uint64_t Sample::hash() const {
  uint64_t hash = hash_of(tokens);
  for (const auto& ends : spans) hash = hash_of(ends, hash);
  return hash;
}

std::vector<Sample> read_samples(const fs::path& path, int64_t vocabulary) {
  std::vector<Sample> samples;
  read_json_lines(path, [&](const Json& line, const std::string& source) {
    samples.push_back(parse_sample(Fields(line, source), vocabulary));
  });
  if (samples.empty()) {
    throw InputError(R"({}: empty; expected a line {{"input_ids": [...]}} for each sequence)",
                     path.string());
  }
  return samples;
}

void write_sample(const fs::path& path, const Sample& sample) {
  Json line = {{"document", sample.document}};
  for (int part = 0; part < kParts; ++part) {
    if (!sample.spans[part].empty()) line[kSpansKey][kPartNames[part]] = sample.spans[part];
  }
  line["input_ids"] = sample.tokens;
  write_atomically(path, json_line(line));
}

}  // namespace ropesearch
