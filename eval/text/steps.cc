#include "eval/text/steps.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace ropesearch::text {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

void pass(const Piece& piece, const Sink& sink) { sink(piece); }

bool is_ascii(char byte) { return (byte & 0x80) == 0; }

utf8proc_ssize_t checked(utf8proc_ssize_t result) {
  if (result < 0) throw std::runtime_error(utf8proc_errmsg(result));
  return result;
}

// utf8proc_map's steps, but for its bubble sort of the marks, which takes quadratic time.
std::string normal_form(std::string_view text, NormalForm form) {
  constexpr utf8proc_ssize_t kLongestDecomposition = 18;  // That of U+FDFA.
  const bool composes = form == NormalForm::nfc || form == NormalForm::nfkc;
  const bool folds = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (composes ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (folds ? UTF8PROC_COMPAT : 0));
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  std::vector<utf8proc_int32_t> codes;
  for (utf8proc_ssize_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t code = 0;
    at += checked(utf8proc_iterate(bytes + at, std::ssize(text) - at, &code));
    std::array<utf8proc_int32_t, kLongestDecomposition> parts{};
    const auto count =
        checked(utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr));
    codes.insert(codes.end(), parts.begin(), parts.begin() + std::min(count, std::ssize(parts)));
  }
  const auto class_of = [](int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto stop = codes.begin(); stop != codes.end();) {
    const auto marks = std::find_if(stop, codes.end(), class_of);
    stop = std::find_if_not(marks, codes.end(), class_of);
    if (stop - marks > 1) std::ranges::stable_sort(marks, stop, {}, class_of);
  }
  codes.push_back(0);  // It encodes in place, and ends with a NUL.
  const auto size = checked(utf8proc_reencode(codes.data(), std::ssize(codes) - 1, options));
  return {reinterpret_cast<const char*>(codes.data()), static_cast<size_t>(size)};
}

void put_prefix(std::string_view prefix, const Piece& piece, const Sink& sink) {
  if (piece.place == Place::midway) return sink(piece);
  Rewrite result(piece);
  result.put(prefix, 0);
  result.copy(0, piece.size());
  result.send(sink);
}

Step prepend_if_absent(std::string prefix, bool only_first) {
  return [prefix = std::move(prefix), only_first](const Piece& piece, const Sink& sink) {
    if (piece.bytes.starts_with(prefix) || (only_first && piece.place != Place::start))
      return sink(piece);
    put_prefix(prefix, piece, sink);
  };
}

bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::merged_with_previous:
      return right_is_delimiter && !left_is_delimiter;
    case Behavior::merged_with_next:
      return left_is_delimiter && !right_is_delimiter;
    case Behavior::contiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

void spell_bytes(const Piece& piece, const Sink& sink) {
  static const auto spellings = byte_spellings();
  Rewrite result(piece);
  for (size_t i = 0; i < piece.size(); ++i) {
    result.put(spellings[static_cast<unsigned char>(piece.bytes[i])], i + 1);
  }
  result.send(sink);
}

}  // namespace

Step sequence(std::vector<Step> steps) {
  if (steps.empty()) return pass;
  if (steps.size() == 1) return std::move(steps[0]);
  const auto middle = steps.begin() + std::ssize(steps) / 2;
  return [head = sequence({steps.begin(), middle}), tail = sequence({middle, steps.end()})](
             const Piece& piece, const Sink& sink) {
    head(piece, [&](const Piece& part) { tail(part, sink); });
  };
}

Step normalize(NormalForm form) {
  // Nothing combines with the text before an ASCII character, so only the runs between them, each
  // with the character that precedes it, can change.
  return [form](const Piece& piece, const Sink& sink) {
    const std::string_view text = piece.bytes;
    Rewrite result(piece);
    size_t copied = 0;
    for (auto stop = text.begin(); stop != text.end();) {
      const auto start = std::find_if_not(stop, text.end(), is_ascii);
      stop = std::find_if(start, text.end(), is_ascii);
      const std::string_view run(start == text.begin() ? start : start - 1, stop);
      const std::string normal = normal_form(run, form);
      if (normal == run) continue;
      // Bytes that agree at either end keep their own offsets.
      const size_t head = std::ranges::mismatch(run, normal).in1 - run.begin();
      const size_t most = std::min(run.size(), normal.size()) - head;
      size_t tail = 0;
      while (tail < most && run[run.size() - 1 - tail] == normal[normal.size() - 1 - tail]) ++tail;
      result.copy(copied, run.data() - text.data() + head);
      copied = stop - text.begin() - tail;
      result.put(std::string_view(normal).substr(head, normal.size() - head - tail), copied);
    }
    result.copy(copied, text.size());
    result.send(sink);
  };
}

Step prepend(std::string prefix) {
  return [prefix = std::move(prefix)](const Piece& piece, const Sink& sink) {
    put_prefix(prefix, piece, sink);
  };
}

Step replace(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](const Piece& piece,
                                                                      const Sink& sink) {
    Rewrite result(piece);
    size_t copied = 0;
    pattern.for_each_match(piece.bytes, [&](size_t begin, size_t end) {
      result.copy(copied, begin);
      result.put(content, end);
      copied = end;
    });
    result.copy(copied, piece.size());
    result.send(sink);
  };
}

Step split(Pattern pattern, Behavior behavior, bool invert) {
  return [pattern = std::move(pattern), behavior, invert](const Piece& piece, const Sink& sink) {
    // The part that the next span may still join, and the kind of its last span.
    size_t part_begin = 0;
    size_t part_end = 0;
    bool after_delimiter = false;
    const auto flush = [&] {
      const bool dropped = behavior == Behavior::removed && after_delimiter;
      if (part_begin < part_end && !dropped) sink(piece.slice(part_begin, part_end));
      part_begin = part_end;
    };
    const auto add_span = [&](size_t end, bool is_delimiter) {
      if (!joins(behavior, after_delimiter, is_delimiter)) flush();
      part_end = end;
      after_delimiter = is_delimiter;
    };
    pattern.for_each_match(piece.bytes, [&](size_t begin, size_t end) {
      if (part_end < begin) add_span(begin, invert);
      add_span(end, !invert);
    });
    if (part_end < piece.size()) add_span(piece.size(), invert);
    flush();
  };
}

Step digits(bool individual) {
  return split(Pattern::regex(individual ? R"(\p{N})" : R"(\p{N}+)"), Behavior::isolated);
}

// Printable Latin-1 bytes spell themselves, and the others take U+0100 onwards in order.
std::array<std::string, 256> byte_spellings() {
  std::array<std::string, 256> spellings;
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    std::array<utf8proc_uint8_t, 4> utf8{};
    const auto size = utf8proc_encode_char(printable ? byte : spare++, utf8.data());
    spellings[byte].assign(utf8.begin(), utf8.begin() + size);
  }
  return spellings;
}

Step byte_level(bool add_prefix_space, bool use_regex) {
  std::vector<Step> steps;
  if (add_prefix_space) steps.push_back(prepend_if_absent(" ", false));
  if (use_regex) steps.push_back(split(Pattern::regex(kGpt2Words), Behavior::isolated));
  steps.emplace_back(spell_bytes);
  return sequence(std::move(steps));
}

Step metaspace(const std::string& replacement, PrependScheme scheme, bool split_words) {
  std::vector<Step> steps{replace(Pattern::literal(" "), replacement)};
  if (scheme != PrependScheme::never) {
    steps.push_back(prepend_if_absent(replacement, scheme == PrependScheme::first));
  }
  if (split_words) {
    steps.push_back(split(Pattern::literal(replacement), Behavior::merged_with_next));
  }
  return sequence(std::move(steps));
}

}  // namespace ropesearch::text
