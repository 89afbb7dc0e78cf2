#include "eval/data/records.h"

#include <fmt/ranges.h>

#include <span>

#include "eval/data/chat_log.h"
#include "eval/data/csv.h"
#include "eval/data/data_files.h"
#include "eval/data/padding.h"
#include "eval/data/parquet.h"
#include "eval/data/source_tree.h"
#include "eval/io/fields.h"
#include "eval/io/json_rows.h"
#include "eval/io/words.h"
#include "kernels/error.h"
#include "kernels/module.h"

namespace ropesearch {
namespace {

using Visit = std::function<bool(Record&)>;
using Names = std::vector<std::string>;

constexpr const char* kIdsKey = "input_ids";

// Where a row has its document. Without a `text`, the usual keys of ids and chats stand in for it.
std::string key_of(const Json& row, const std::string& field) {
  if (field != "text" || row.contains(field)) return field;
  if (row.contains(kIdsKey)) return kIdsKey;
  for (const char* key : kChatKeys) {
    if (row.contains(key) && (holds_turns(row[key]) || row[key] == Json::array())) return key;
  }
  return field;
}

// The same for a table's columns, with those that go with it.
Names columns_to_read(const Names& columns, const std::string& field, const fs::path& path) {
  Names keys = {field};
  if (field == "text") {
    keys.emplace_back(kIdsKey);
    keys.insert(keys.end(), kChatKeys.begin(), kChatKeys.end());
  }
  const auto found = std::ranges::find_first_of(keys, columns);
  if (found == keys.end()) {
    throw InputError("{}: found no column of text named \"{}\"; give --text-field one of [{}]",
                     path.string(), field, fmt::join(columns, ", "));
  }
  Names chosen = {*found};
  if (*found == "text") return chosen;
  chosen.emplace_back("attention_mask");
  chosen.insert(chosen.end(), kBesideChatKeys.begin(), kBesideChatKeys.end());
  return chosen;
}

Record record_of(const Json& row, const std::string& key, const std::string& source) {
  if (row.contains(key) && row[key].is_array()) {
    const std::optional<Json> unpadded = without_padding(row, key, source);
    const std::vector<int64_t> ids =
        Fields(unpadded ? *unpadded : row, source).indices(key, INT32_MAX);
    return {.name = source, .ids = std::vector<Token>(ids.begin(), ids.end())};
  }
  if (row.contains(key) && row[key].is_null()) return {source};
  if (row.contains(key) && row[key].is_string() && key != kIdsKey) return {source, row[key]};
  throw InputError(
      R"({}: found {:.60}; expected text, token ids or turns under "{}", or another --text-field)",
      source, row.dump(-1, ' ', true, Json::error_handler_t::replace), key);
}

// Whether it begins as an object with a key does, or a list of objects.
bool looks_like_json(std::string_view text) {
  std::string start;
  for (size_t at = 0; at < text.size() && start.size() < 2; ++at) {
    if (std::isspace(static_cast<unsigned char>(text[at])) == 0) start += text[at];
  }
  return start == "{\"" || start == "[{";
}

std::string some_of(const Names& names) {
  constexpr size_t kMostNamed = 3;
  return fmt::format("{}{}",
                     fmt::join(std::span(names).first(std::min(names.size(), kMostNamed)), ", "),
                     names.size() > kMostNamed ? ", ..." : "");
}

std::string counted(const Names& names, const char* noun) {
  return fmt::format("{} {}{}", names.size(), noun, names.size() == 1 ? "" : "s");
}

class Reader {
 public:
  Reader(const CorpusSource& source, const Visit& visit, const Notify& notify)
      : source_(source), visit_(visit), notify_(notify), chats_(source.model_folder, notify) {}

  void read(const std::function<bool()>& has_a_sample) {
    read_all(list_data_files(source_, notify_));
    second_round_ = true;
    if (wanted_ && !has_a_sample()) read_all(std::exchange(put_off_, {}));
    report();
  }

 private:
  void read_all(const std::vector<DataFile>& files) {
    for (const DataFile& file : files) {
      if (wanted_) read_file(file);
    }
    flush_chats();
  }

  void read_file(const DataFile& file) {
    const std::string extension = format_extension(file.path);
    const bool is_csv = Words{".csv .tsv"}.has(extension);
    if (!file.fault.empty())
      return skip(file, fmt::format("{}: {}", file.path.string(), file.fault));
    if (file.kind == DataFile::Kind::source_tree) return read_tree(file.path);
    if (file.kind == DataFile::Kind::standard_input) return read_stdin();
    if (extension == ".parquet") return read_parquet(file);
    if (is_csv && file.in_folder && !second_round_) return put_off_.push_back(file);
    const bool is_json = Words{".jsonl .ndjson .json"}.has(extension);
    if (file.in_folder && !is_json && !is_csv && !Words{".txt .md"}.has(extension) &&
        is_binary(file.path))
      return skip(file,
                  file.path.string() + ": found a binary file; expected UTF-8 text or JSON Lines");
    TextStream stream(file.path,
                      file.open_on_hub ? pieces_of(file.open_on_hub()) : pieces_of(file.path));
    if (is_json) return read_json(file, stream);
    if (is_csv) return read_csv(file, stream);
    if (extension.empty() && stream.start().starts_with("{\"")) {
      throw InputError(
          "{}: this may be JSON Lines, but has no extension to say so; give it a name that ends in "
          ".jsonl or .txt, or pipe it into --data -",
          file.path.string());
    }
    read_text(stream);
  }

  // It has no name to tell its format by.
  void read_stdin() {
    const DataFile file{"stdin"};
    TextStream stream(file.path, pieces_of_stdin());
    if (stream.start().empty()) throw InputError("--data -: standard input is empty");
    if (looks_like_json(stream.start())) return read_json(file, stream);
    if (source_.text_field != "text" || has_csv_header(stream.start(), source_.text_field))
      return read_csv(file, stream);
    notify_("Standard input begins as neither JSON nor CSV does, so it is read as one text");
    read_text(stream);
  }

  void read_text(TextStream& stream) {
    offer({stream.name(), "", [&](std::string& text) { return stream.append_to(text); }});
  }

  void read_tree(const fs::path& folder) {
    SourceTree tree(folder, source_);
    offer({folder, "", [&](std::string& text) { return tree.append_to(text); }});
    if (tree.skipped().empty()) return;
    notify_(fmt::format("Left {} out of {} as large or not UTF-8 text: {}",
                        counted(tree.skipped(), "file"), folder.string(), some_of(tree.skipped())));
  }

  void read_csv(const DataFile& file, TextStream& stream) {
    CsvColumn column(stream, source_.text_field);
    if (!column.fault().empty()) return skip(file, column.fault());
    while (std::optional<std::string> text = column.next()) {
      if (!offer({column.source(), std::move(*text)})) return;
    }
  }

  // A folder's .json file of one object with no text, such as dataset_info.json, describes the
  // data.
  void read_json(const DataFile& file, TextStream& stream) {
    bool may_be_stray = file.in_folder && !second_round_ && format_extension(file.path) == ".json";
    std::optional<std::pair<Json, std::string>> held;
    const auto offer_json = [&](const Json& row, const std::string& name) {
      return offer_row(row, key_of(row, source_.text_field), name);
    };
    read_json_rows(stream, [&](const Json& row, const std::string& name) {
      if (held && !offer_json(held->first, held->second)) return false;
      held.reset();
      const bool has_text =
          row.contains(source_.text_field) || key_of(row, source_.text_field) == kIdsKey;
      if (!std::exchange(may_be_stray, false) || has_text) return offer_json(row, name);
      held.emplace(row, name);
      return true;
    });
    if (!held || !wanted_) return;
    const std::string key = key_of(held->first, source_.text_field);
    if (held->first.contains(key)) return put_off_.push_back(file);
    skip(file, fmt::format("{}: found no \"{}\"; expected documents, or another --text-field",
                           held->second, key));
  }

  void read_parquet(const DataFile& file) {
    decltype(ropesearch_read_parquet)* read_rows = nullptr;
    try {
      read_rows =
          load_function<decltype(ropesearch_read_parquet)>("parquet", "ropesearch_read_parquet");
    } catch (const std::runtime_error& error) {
      throw InputError("{}: reading Parquet needs a build with Apache Arrow ({}). {}",
                       file.path.string(), error.what(), kHowToConvert);
    }
    const ByteRanges remote = file.open_on_hub ? file.open_on_hub() : ByteRanges{};
    Names chosen;
    int64_t number = 0;
    read_rows({file.path, file.open_on_hub ? &remote : nullptr,
               [&](const Names& columns) {
                 return chosen = columns_to_read(columns, source_.text_field, file.path);
               },
               [&](const Json& row) {
                 const std::string name = fmt::format("{}, row {}", file.path.string(), ++number);
                 if (const Json& cell = row.at(chosen.front()); cell.is_string()) {
                   check_size(cell.get_ref<const std::string&>().size(), name);
                   require_utf8(cell.get_ref<const std::string&>(), name);
                 }
                 return offer_row(row, chosen.front(), name);
               }});
  }

  // These three return whether more is wanted.
  bool offer_row(const Json& row, const std::string& key, const std::string& name) {
    if (!row.contains(key) || !holds_turns(row[key])) return offer(record_of(row, key, name));
    chats_.add(row, key, name);
    return !chats_.is_full() || flush_chats();
  }

  bool offer(Record record) {
    if (!flush_chats()) return false;
    found_ = true;
    return wanted_ = visit_(record);
  }

  bool flush_chats() {
    return wanted_ = wanted_ && chats_.flush([&](Record& record) {
      found_ = true;
      return visit_(record);
    });
  }

  // A file that was named is refused.
  void skip(const DataFile& file, const std::string& fault) {
    if (!file.in_folder) throw InputError("{}", fault);
    if (strays_.empty()) first_fault_ = fault;
    strays_.push_back(file.path);
  }

  void report() const {
    if (const Names& refused = chats_.refused(); !refused.empty()) {
      const std::string message =
          fmt::format("The chat template refuses {} ({}): {:.300}",
                      counted(refused, "conversation"), some_of(refused), chats_.first_refusal());
      if (!found_) throw InputError("{}", message);
      notify_(message);
    }
    if (!put_off_.empty()) {
      Names names;
      for (const DataFile& file : put_off_) names.push_back(file.path);
      notify_(fmt::format(
          "Skipped {} of CSV or one conversation beside other documents; to read one, name it: {}",
          counted(names, "file"), some_of(names)));
    }
    if (strays_.empty()) return;
    if (!found_) throw InputError("{}", first_fault_);
    notify_(fmt::format("Skipped {} with no documents: {}", counted(strays_, "file"),
                        some_of(strays_)));
  }

  const CorpusSource& source_;
  const Visit& visit_;
  const Notify& notify_;
  ChatLog chats_;
  bool wanted_ = true;
  bool found_ = false;
  bool second_round_ = false;
  std::vector<DataFile> put_off_;
  Names strays_;
  std::string first_fault_;
};

}  // namespace

void read_records(const CorpusSource& source, const Visit& visit,
                  const std::function<bool()>& has_a_sample, const Notify& notify) {
  Reader(source, visit, notify).read(has_a_sample);
}

}  // namespace ropesearch
