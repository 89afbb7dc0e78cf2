#include "search/run/journal.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "eval/io/serialise.h"

namespace ropesearch {
namespace {

// Sixteen hex digits and a space.
constexpr size_t kChecksumWidth = 17;

std::string checksum(std::string_view text) { return to_hex(hash_of(text)) + " "; }

uint64_t from_hex(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

bool try_visit(std::string_view text, const std::function<void(const Json&)>& visit) try {
  visit(parse_json(text, ""));
  return true;
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception&) {
  return false;
}

}  // namespace

int64_t read_journal_lines(std::string_view bytes, const std::function<void(const Json&)>& visit) {
  int64_t damaged = 0;
  for (size_t begin = 0, end = 0; (end = bytes.find('\n', begin)) != std::string::npos;
       begin = end + 1) {
    std::string_view line = bytes.substr(begin, end - begin);
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::string_view text = line.substr(std::min(kChecksumWidth, line.size()));
    if (!line.empty() && !(line.starts_with(checksum(text)) && try_visit(text, visit))) ++damaged;
  }
  return damaged;
}

std::string journal_line(const Json& record) {
  const std::string text = record.dump();
  return checksum(text) + text + "\n";
}

Journal::Journal(const fs::path& path, const Notify& notify)
    : file_(path, O_WRONLY | O_CREAT | O_APPEND, 0600) {
  const std::string bytes = read_bytes(path);
  const int64_t damaged = read_journal_lines(bytes, [this](const Json& record) { absorb(record); });
  if (const size_t whole = bytes.rfind('\n') + 1; whole < bytes.size())
    fs::resize_file(path, whole);
  if (damaged > 0) {
    notify(fmt::format("{}: {} damaged record{} ignored; the work will be done again",
                       path.string(), damaged, damaged == 1 ? "" : "s"));
  }
  earlier_seconds_ = seconds_;
}

const Scaling& Journal::settle(int64_t candidate, const Scaling& proposed) {
  if (!proposals_.contains(candidate)) {
    Json record = {{"candidate", candidate}};
    record.update(serialise(proposed));
    append(record);
  }
  return proposals_.at(candidate);
}

const Scaling* Journal::proposal(int64_t candidate) const {
  const auto found = proposals_.find(candidate);
  return found == proposals_.end() ? nullptr : &found->second;
}

void Journal::add(std::string_view stage, const std::string& device, PassKey key,
                  const PassResult& result, int64_t tokens, double passes) {
  const std::chrono::duration<double> elapsed = Clock::now() - opened_;
  append({{"stage", stage},
          {"device", device},
          {"scaling", to_hex(key.scaling)},
          {"input", to_hex(key.input)},
          {"tokens", tokens},
          {"passes", passes},
          {"seconds", earlier_seconds_ + elapsed.count()},
          {"result", serialise(result)}});
}

const PassResult* Journal::find(const std::string& device, PassKey key) const {
  const auto results = results_.find(device);
  if (results == results_.end()) return nullptr;
  const auto found = results->second.find(key);
  return found == results->second.end() ? nullptr : &found->second;
}

void Journal::sync() {
  file_.sync();
  synced_ = Clock::now();
}

// Every field is read before any is kept, so that a bad record leaves no trace.
void Journal::absorb(const Json& record) {
  if (record.contains("candidate")) {
    auto scaling = deserialise<Scaling>(record);
    if (scaling.factors.empty()) throw std::invalid_argument("a proposal without factors");
    proposals_.emplace(record.at("candidate"), std::move(scaling));
    return;
  }
  const auto device = record.at("device").get<std::string>();
  auto result = deserialise<PassResult>(record.at("result"));
  const PassKey key{from_hex(record.at("scaling")), from_hex(record.at("input"))};
  const auto stage = record.at("stage").get<std::string>();
  const auto tokens = record.at("tokens").get<uint32_t>();
  const double passes = record.value("passes", 0.0);
  seconds_ = record.at("seconds");
  if (!results_.contains(device)) devices_.push_back(device);
  results_[device][key] = std::move(result);
  tokens_[stage] += tokens;
  passes_[stage] += passes;
}

void Journal::append(const Json& record) {
  file_.write(journal_line(record));
  absorb(record);
  if (Clock::now() - synced_ > std::chrono::seconds(1)) sync();
}

}  // namespace ropesearch
