#include "search/run/journal.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/io/hash.h"

namespace ropesearch {
namespace {

// Sixteen hex digits and a space.
constexpr size_t kChecksumWidth = 17;

std::string checksum(std::string_view text) { return to_hex(hash_of(text)) + " "; }

uint64_t from_hex(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

}  // namespace

uint64_t hash_scaling(const Scaling& scaling) {
  uint64_t rest = hash_of(std::span(&scaling.attention_factor, 1), scaling.start_tokens);
  // Journals hold these hashes, so a further field counts only where it is in use.
  if (scaling.softmax_factor != 1) rest = hash_of(std::span(&scaling.softmax_factor, 1), rest);
  if (const auto [size, local] = scaling.dual_chunks; size > 0) {
    rest = hash_of(std::vector{size, local}, rest);
  }
  return hash_of(scaling.factors, rest);
}

Journal::Journal(const fs::path& path, const Notify& notify)
    : file_(path, O_WRONLY | O_CREAT | O_APPEND) {
  const std::string bytes = read_bytes(path);
  size_t begin = 0;
  int64_t damaged = 0;
  for (size_t end = 0; (end = bytes.find('\n', begin)) != std::string::npos; begin = end + 1) {
    std::string_view line = std::string_view(bytes).substr(begin, end - begin);
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::string_view text = line.substr(std::min(kChecksumWidth, line.size()));
    if (!line.empty() && !(line.starts_with(checksum(text)) && try_absorb(text))) ++damaged;
  }
  if (begin < bytes.size()) fs::resize_file(path, begin);
  if (damaged > 0) {
    notify(fmt::format("{}: {} damaged record{} ignored; the work will be done again",
                       path.string(), damaged, damaged == 1 ? "" : "s"));
  }
  earlier_seconds_ = seconds_;
}

const Scaling& Journal::settle(int64_t candidate, const Scaling& proposed) {
  if (!proposals_.contains(candidate)) {
    Json record = {{"candidate", candidate},
                   {"start_tokens", proposed.start_tokens},
                   {"attention_factor", proposed.attention_factor},
                   {"factors", proposed.factors}};
    if (proposed.softmax_factor != 1) record["softmax_factor"] = proposed.softmax_factor;
    append(record);
  }
  return proposals_.at(candidate);
}

const Scaling* Journal::proposal(int64_t candidate) const {
  const auto found = proposals_.find(candidate);
  return found == proposals_.end() ? nullptr : &found->second;
}

void Journal::add(std::string_view stage, const std::string& device, PassKey key,
                  const Outcome& outcome, int64_t tokens) {
  const std::chrono::duration<double> elapsed = Clock::now() - opened_;
  Json record = {{"stage", stage},
                 {"device", device},
                 {"scaling", to_hex(key.scaling)},
                 {"sample", to_hex(key.sample)},
                 {"losses", outcome.losses},
                 {"tokens", tokens},
                 {"pass_seconds", outcome.seconds},
                 {"seconds", earlier_seconds_ + elapsed.count()}};
  if (!outcome.details.empty()) record["details"] = outcome.details;
  append(record);
}

const Outcome* Journal::find(const std::string& device, PassKey key) const {
  const auto scores = scores_.find(device);
  if (scores == scores_.end()) return nullptr;
  const auto found = scores->second.find(key);
  return found == scores->second.end() ? nullptr : &found->second;
}

void Journal::sync() {
  file_.sync();
  synced_ = Clock::now();
}

bool Journal::try_absorb(std::string_view text) try {
  absorb(parse_json(text, ""));
  return true;
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception&) {
  return false;
}

// Every field is read before any is kept, so that a bad record leaves no trace.
void Journal::absorb(const Json& record) {
  if (record.contains("candidate")) {
    proposals_.emplace(
        record.at("candidate"),
        Scaling{record.at("factors").get<std::vector<float>>(), record.at("start_tokens"),
                record.at("attention_factor"), record.value("softmax_factor", 1.0F)});
    return;
  }
  const auto device = record.at("device").get<std::string>();
  Outcome outcome{.seconds = record.at("pass_seconds")};
  for (int part = 0; part < kParts; ++part)
    outcome.losses[part] = number_or_nan(record.at("losses").at(part));
  for (const Json& detail : record.value("details", Json())) {
    outcome.details.push_back(static_cast<float>(number_or_nan(detail)));
  }
  const PassKey key{from_hex(record.at("scaling")), from_hex(record.at("sample"))};
  const auto stage = record.at("stage").get<std::string>();
  const auto tokens = record.at("tokens").get<uint32_t>();
  seconds_ = record.at("seconds");
  if (!scores_.contains(device)) devices_.push_back(device);
  scores_[device][key] = std::move(outcome);
  tokens_[stage] += tokens;
}

void Journal::append(const Json& record) {
  const std::string text = record.dump();
  file_.write(checksum(text) + text + "\n");
  absorb(record);
  if (Clock::now() - synced_ > std::chrono::seconds(1)) sync();
}

}  // namespace ropesearch
