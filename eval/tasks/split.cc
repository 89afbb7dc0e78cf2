#include "eval/tasks/split.h"

#include <algorithm>
#include <map>
#include <set>

#include "eval/tasks/seen_text.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// A document, or a piece of a lone one.
struct Text {
  Passage whole;
  std::vector<Passage> own;  // What no text before it has.

  Text(const Passage& passage, const SeenText& before)
      : whole(passage),
        own(before.unseen(passage, std::min(SeenText::kLeastStretch, passage.size()))) {}
  int64_t own_tokens() const { return tokens_in(own); }
};

class Splitter {
 public:
  Splitter(const std::vector<Document>& documents, int64_t length, uint64_t seed,
           std::span<const std::vector<Token>> read_before)
      : length_(length), read_before_(read_before), random_(seed, "split") {
    std::map<uint64_t, Passage> by_content;
    for (const Document& document : documents) {
      packed_ = packed_ || !document.parts.empty();
      for (const Passage& part : parts_of(passage_of(document))) {
        names_.insert(part.document);
        if (!by_content.emplace(hash_of(part.tokens), part).second) ++copies_;
      }
    }
    std::vector<Passage> order;
    order.reserve(by_content.size());
    for (const auto& [hash, passage] : by_content) order.push_back(passage);
    random_.shuffle(order);
    SeenText seen;
    for (const Passage& passage : order) {
      Text text(passage, seen);
      if (text.own_tokens() < std::min(ceil_div(passage.size(), 10), length)) {
        ++copies_;
        continue;
      }
      seen.add(passage.tokens);
      texts_.push_back(std::move(text));
    }
  }

  SplitWindows split() {
    if (auto windows = by_documents()) return *windows;
    if (auto windows = by_tokens(texts_, packed_)) return *windows;
    const Passage lone =
        packed_ ? keep(join(wholes(texts_))) : std::ranges::max(wholes(texts_), {}, &Passage::size);
    if (lone.size() < 2 * length_) {
      throw InputError(
          "too little text: {} {} tokens{}, and one sample to search on and one to hold out take "
          "{}; give more --data",
          packed_ ? "the documents have" : fmt::format("{} has", lone.document), lone.size(),
          copies_ > 0 || (!packed_ && texts_.size() > 1) ? " and the rest repeats that text" : "",
          2 * length_);
    }
    if (auto windows = by_tokens(pieces_of(lone), true)) return *windows;
    throw InputError(
        "nothing to hold out: --data repeats itself{}, so that no {} tokens are left that share no "
        "long run with the text to search on; give more --data, of other texts",
        read_before_.empty() ? "" : " or was read by the search that this one starts from",
        length_);
  }

 private:
  static std::vector<Passage> wholes(std::span<const Text> texts) {
    std::vector<Passage> passages;
    for (const Text& text : texts) passages.push_back(text.whole);
    return passages;
  }

  Passage keep(Document document) { return passage_of(joined_->emplace_back(std::move(document))); }

  // Of one window each, counted from the end.
  std::vector<Text> pieces_of(const Passage& lone) const {
    std::vector<Text> pieces;
    SeenText seen;
    for (int64_t begin = 0, end = length_ + lone.size() % length_; begin < lone.size();
         begin = end, end += length_) {
      seen.add(pieces.emplace_back(lone.sub(begin, end - begin), seen).whole.tokens);
    }
    return pieces;
  }

  // Where most documents have a window of their own, each held-out window lies in one.
  std::optional<SplitWindows> by_documents() {
    std::vector<size_t> usable;
    for (size_t i = 0; i < texts_.size(); ++i) {
      if (texts_[i].own_tokens() >= length_) usable.push_back(i);
    }
    if (packed_ || usable.size() < 2 || 2 * usable.size() < texts_.size()) return std::nullopt;
    const size_t cut = usable[usable.size() - ceil_div(std::ssize(usable), 4)];
    std::vector<std::vector<Passage>> held;
    for (const Text& text : std::span(texts_).subspan(cut)) {
      std::vector<Passage> unbroken;
      for (const Passage& stretch : text.own)
        unbroken.push_back(stretch.sub(0, stretch.size() / length_ * length_));
      // A window with no cut in it is better, unless that leaves few.
      const bool enough = 2 * tokens_in(unbroken) > text.own_tokens() / length_ * length_;
      held.push_back(enough ? unbroken : text.own);
    }
    return finish(wholes(std::span(texts_).first(cut)), held, std::span(texts_).subspan(cut));
  }

  // Joins the last texts, until they have a quarter of the windows or else as many as can be had.
  std::optional<SplitWindows> by_tokens(std::span<const Text> texts, bool join_search) {
    int64_t total = 0;
    for (const Text& text : texts) total += text.own_tokens();
    size_t earliest = 0;
    for (int64_t before = 0; before < length_ && earliest < texts.size(); ++earliest)
      before += texts[earliest].whole.size();
    size_t quarter = texts.size();
    for (int64_t after = 0; after < ceil_div(total / length_, 4) * length_ && quarter > earliest;)
      after += texts[--quarter].own_tokens();
    for (const size_t cut : {quarter, earliest}) {
      std::vector<Passage> held;
      for (const Text& text : texts.subspan(cut))
        held.insert(held.end(), text.own.begin(), text.own.end());
      if (tokens_in(held) < length_) continue;
      std::vector<Passage> search = wholes(texts.first(cut));
      if (join_search) search = {keep(join(search))};
      if (auto windows = finish(search, {held}, texts.subspan(cut))) return windows;
    }
    return std::nullopt;
  }

  // Joins each list of `held`. Joining makes new runs on either side, so it looks for them again.
  std::optional<SplitWindows> finish(const std::vector<Passage>& search,
                                     const std::vector<std::vector<Passage>>& held,
                                     std::span<const Text> held_texts) {
    SeenText seen;
    for (const Passage& passage : search) seen.add(passage.tokens);
    for (const std::vector<Token>& sequence : read_before_) seen.add(sequence);
    std::vector<Passage> holdout;
    int64_t shared = 0;
    for (const Text& text : held_texts) shared += text.whole.size() - text.own_tokens();
    for (const std::vector<Passage>& stretches : held) {
      const Document once = join(stretches);
      const Passage twice = keep(join(seen.unseen(passage_of(once), 1)));
      shared += std::ssize(once.tokens) - twice.size();
      std::ranges::copy(seen.unseen(twice, length_), std::back_inserter(holdout));
    }
    if (holdout.empty()) return std::nullopt;
    return SplitWindows{Windows(search, length_, &random_),
                        Windows(holdout, length_, &random_),
                        copies_,
                        shared,
                        joined_,
                        held_out(search, holdout)};
  }

  std::vector<std::string> held_out(const std::vector<Passage>& search,
                                    const std::vector<Passage>& holdout) const {
    std::set<std::string_view> names = names_;
    for (const Passage& passage : search) {
      for (const Passage& part : parts_of(passage)) names.erase(part.document);
    }
    for (const Passage& passage : holdout) {
      for (const Passage& part : parts_of(passage)) names.insert(part.document);
    }
    return {names.begin(), names.end()};
  }

  int64_t length_;
  std::span<const std::vector<Token>> read_before_;
  Random random_;
  bool packed_ = false;
  int64_t copies_ = 0;
  std::set<std::string_view> names_;
  std::vector<Text> texts_;
  std::shared_ptr<std::deque<Document>> joined_ = std::make_shared<std::deque<Document>>();
};

}  // namespace

SplitWindows split_windows(const std::vector<Document>& documents, int64_t length, uint64_t seed,
                           std::span<const std::vector<Token>> read_before) {
  return Splitter(documents, length, seed, read_before).split();
}

}  // namespace ropesearch
