#include "eval/data/corpus.h"

#include <algorithm>

#include "eval/data/records.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr int64_t kManyDocuments = 20'000;

// Reads on until the record holds more than `bytes`, or all its text.
void fill(Record& record, size_t bytes) {
  while (record.text.size() <= bytes && record.more) {
    if (!record.more(record.text)) record.more = nullptr;
  }
}

// At most `count` tokens, from no more text than they take.
std::vector<Token> first_tokens(Record& record, int64_t count, const Tokenizer& tokenizer) {
  constexpr int64_t kUsualTokenBytes = 5;
  constexpr int64_t kMargin =
      256;  // The last tokens before a cut may differ from the whole text's.
  std::vector<Token> tokens;
  if (record.ids) {
    tokens = std::move(*record.ids);
    // A sample gets its own.
    if (!tokens.empty() && tokens.front() == tokenizer.bos()) tokens.erase(tokens.begin());
  }
  for (size_t bytes = kUsualTokenBytes * (count + kMargin); !record.ids; bytes *= 2) {
    bytes = std::min(bytes, kMaxTextBytes);
    fill(record, bytes);
    size_t end = std::min(bytes, record.text.size());
    while ((record.text[end] & 0xC0) == 0x80) --end;  // Back to the start of a character.
    try {
      tokens = tokenizer.encode(std::string_view(record.text).substr(0, end));
    } catch (const InputError& error) {
      throw InputError("{}: {}", record.name, error.what());
    }
    if (end == record.text.size() || std::ssize(tokens) >= count + kMargin ||
        bytes == kMaxTextBytes)
      break;
  }
  tokens.resize(std::min(std::ssize(tokens), count));
  tokens.shrink_to_fit();
  return tokens;
}

class Collector {
 public:
  Collector(const CorpusNeed& need, bool pack, const Tokenizer& tokenizer, const Notify& notify)
      : need_(need), pack_(pack), tokenizer_(tokenizer), notify_(notify) {}

  bool has_a_sample() const { return longest_ >= need_.length; }

  // False once there is enough.
  bool add(Record& record) {
    // A data set on the hub may go on so for terabytes.
    if (seen_++ == kManyDocuments && !pack_ && 100 * std::ssize(documents_) < seen_) {
      notify_(
          fmt::format("Reading on, though only {} of the first {} documents have {} tokens; --pack "
                      "joins short ones",
                      documents_.size(), kManyDocuments, need_.length));
    }
    if (pack_) {
      const std::vector<Token> tokens = first_tokens(
          record, std::min<int64_t>(need_.total_tokens - total_, INT32_MAX), tokenizer_);
      joined_.insert(joined_.end(), tokens.begin(), tokens.end());
      total_ = longest_ = std::ssize(joined_);
      if (!tokens.empty()) parts_.push_back({record.name, total_});
    } else if (!is_plainly_short(record)) {
      Document document{record.name, first_tokens(record, need_.document_tokens, tokenizer_)};
      longest_ = std::max(longest_, std::ssize(document.tokens));
      if (std::ssize(document.tokens) < need_.length) return true;
      total_ += std::ssize(document.tokens);
      documents_.push_back(std::move(document));
    }
    return total_ < need_.total_tokens && std::ssize(documents_) < need_.documents;
  }

  std::vector<Document> finish() {
    if (!has_a_sample()) {
      throw InputError("too little text: a sample takes {} tokens, and {} {}; give more --data{}",
                       need_.length,
                       pack_ ? "all documents together have" : "the longest document has",
                       std::max(longest_, std::ssize(tokenizer_.encode(longest_short_))),
                       pack_ ? ""
                             : ", join short documents with --pack, or read a folder of code as "
                               "one with --source-tree");
    }
    if (pack_) {
      documents_.push_back(
          {fmt::format("{} packed documents", seen_), std::move(joined_), std::move(parts_)});
    } else if (const int64_t skipped = seen_ - std::ssize(documents_); skipped > 0) {
      notify_(fmt::format("Skipped {} of {} documents as shorter than {} tokens; --pack joins them",
                          skipped, seen_, need_.length));
    }
    if (need_.documents == INT64_MAX && need_.total_tokens < INT64_MAX &&
        (total_ >= need_.total_tokens || (!pack_ && longest_ == need_.document_tokens))) {
      notify_(
          fmt::format("Took {} tokens from the first {} documents, and left the rest unread; "
                      "--max-data-tokens takes more",
                      total_, seen_));
    }
    return std::move(documents_);
  }

 private:
  // No tokenizer makes two tokens a byte of real text, so most of a web corpus needs no tokenising.
  bool is_plainly_short(Record& record) {
    const size_t least_bytes = need_.length / 2;
    fill(record, least_bytes);
    if (record.ids || record.text.size() >= least_bytes) return false;
    if (record.text.size() > longest_short_.size()) longest_short_ = std::move(record.text);
    return true;
  }

  CorpusNeed need_;
  bool pack_;
  const Tokenizer& tokenizer_;
  const Notify& notify_;
  std::vector<Document> documents_;
  std::vector<Token> joined_;
  std::vector<Document::Part> parts_;
  std::string longest_short_;
  int64_t seen_ = 0;
  int64_t total_ = 0;
  int64_t longest_ = 0;
};

}  // namespace

CorpusNeed need_of_samples(int64_t length, std::optional<int64_t> count, bool pack) {
  const int64_t tokens = count.value_or(1) * length;
  if (pack) return {length, 1, tokens, tokens};
  return {length, count.value_or(INT64_MAX), tokens};
}

CorpusNeed need_of_job(int64_t length, std::optional<int64_t> max_tokens) {
  constexpr int64_t kLeastTokens = 16 << 20;
  constexpr int64_t kWindows = 256;
  constexpr int64_t kLeastDocuments = 4;  // One of them is held out.
  const int64_t total = max_tokens.value_or(std::max(kLeastTokens, kWindows * length));
  if (total < 2 * kLeastDocuments * length) {
    throw InputError("--max-data-tokens is {}; expected at least {}, which is eight samples", total,
                     2 * kLeastDocuments * length);
  }
  return {length, INT64_MAX, total / kLeastDocuments, total};
}

std::vector<Document> read_corpus(const CorpusSource& source, const CorpusNeed& need,
                                  const Tokenizer& tokenizer, const Notify& notify) {
  Collector collector(need, source.pack, tokenizer, notify);
  read_records(
      source, [&](Record& record) { return collector.add(record); },
      [&] { return collector.has_a_sample(); }, notify);
  return collector.finish();
}

}  // namespace ropesearch
