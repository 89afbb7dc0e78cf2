#include "eval/io/json_parse.h"

#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <charconv>
#include <deque>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "eval/io/text_stream.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Follows a parse without building anything, and ends it at a limit.
class Checker : public nlohmann::json_sax<Json> {
 public:
  std::string error;

  bool null() override { return add(1); }
  bool boolean(bool) override { return add(1); }
  bool number_integer(number_integer_t) override { return add(1); }
  bool number_unsigned(number_unsigned_t) override { return add(1); }
  bool number_float(number_float_t, const string_t&) override { return add(1); }
  bool string(string_t&) override { return add(kLarge); }
  bool binary(binary_t&) override { return add(kLarge); }
  bool key(string_t& name) override { return string(name); }
  bool start_object(size_t) override { return open(); }
  bool start_array(size_t) override { return open(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool parse_error(size_t, const std::string&, const Json::exception& cause) override {
    const std::string_view what = cause.what();
    error = what.substr(what.find("] ") + 2, 200);
    return false;
  }

 protected:
  void count_anew() { numbers_ = 0; }

 private:
  static constexpr size_t kLarge = 4;

  bool add(size_t numbers) {
    numbers_ += numbers;
    if (numbers_ <= kMaxJsonNumbers) return true;
    error = fmt::format("more than the limit of {}M numbers, or {}M strings, lists and objects",
                        kMaxJsonNumbers >> 20, kMaxJsonNumbers / kLarge >> 20);
    return false;
  }

  bool open() {
    if (++depth_ <= kMaxJsonDepth) return add(kLarge);
    error = fmt::format("nested deeper than the limit of {} levels", kMaxJsonDepth);
    return false;
  }

  int depth_ = 0;
  size_t numbers_ = 0;
};

// Json::parse looks for each key among all earlier ones, which takes quadratic time.
class Builder final : public Checker {
 public:
  // If given, `on_item` gets the items of the outermost list, which then stays empty.
  explicit Builder(std::function<bool(const Json&)> on_item = {}) : on_item_(std::move(on_item)) {}

  Json take() { return std::move(values_.back()); }

  bool null() override { return Checker::null() && push(nullptr); }
  bool boolean(bool value) override { return Checker::boolean(value) && push(value); }
  bool number_integer(number_integer_t value) override {
    return Checker::number_integer(value) && push(value);
  }
  bool number_unsigned(number_unsigned_t value) override {
    return Checker::number_unsigned(value) && push(value);
  }
  bool number_float(number_float_t value, const string_t& text) override {
    return Checker::number_float(value, text) && push(value);
  }
  bool string(string_t& value) override { return Checker::string(value) && push(std::move(value)); }
  bool start_object(size_t size) override {
    starts_.push_back(std::ssize(values_));
    return Checker::start_object(size);
  }
  bool start_array(size_t size) override { return start_object(size); }

  bool end_array() override {
    return close(Json::array_t(std::move_iterator(values_.begin() + starts_.back()),
                               std::move_iterator(values_.end())));
  }

  // A key that comes twice keeps its first place and its last value, as in Python.
  bool end_object() override {
    Json::object_t members;
    members.reserve((values_.size() - starts_.back()) / 2);
    std::unordered_map<std::string_view, Json*> places;
    for (auto member = values_.begin() + starts_.back(); member != values_.end(); member += 2) {
      const auto& name = member->get_ref<const std::string&>();
      Json*& place = places[name];
      if (place == nullptr) place = &members.emplace_back(name, nullptr).second;
      *place = std::move(member[1]);
    }
    return close(std::move(members));
  }

 private:
  bool push(Json value) {
    if (on_item_ && starts_.size() == 1) {
      count_anew();
      return on_item_(value);
    }
    values_.push_back(std::move(value));
    return true;
  }

  bool close(Json value) {
    values_.resize(starts_.back());
    starts_.pop_back();
    return Checker::end_array() && push(std::move(value));
  }

  std::function<bool(const Json&)> on_item_;
  std::deque<Json> values_;        // Of the lists and objects that are open, with their keys.
  std::vector<ptrdiff_t> starts_;  // Where each of those begins.
};

// Hands RapidJSON's events to a Builder. Numbers come as text, as RapidJSON 1.1 rounds some
// wrongly. NOLINTBEGIN(readability-identifier-naming): the names are RapidJSON's.
struct RowEvents : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, RowEvents> {
  using Size = rapidjson::SizeType;

  Builder& builder;
  const std::string& source;

  bool Null() { return builder.null(); }
  bool Bool(bool value) { return builder.boolean(value); }
  bool StartObject() { return builder.start_object(0); }
  bool StartArray() { return builder.start_array(0); }
  bool EndObject(Size) { return builder.end_object(); }
  bool EndArray(Size) { return builder.end_array(); }

  bool String(const char* data, Size size, bool) {
    std::string text(data, size);
    require_utf8(text, source);  // An escape can spell half of a surrogate pair.
    return builder.string(text);
  }

  bool RawNumber(const char* data, Size size, bool) {
    const auto is = [&](auto& number) {
      const auto [rest, error] = std::from_chars(data, data + size, number);
      return error == std::errc() && rest == data + size;
    };
    if (uint64_t number = 0; is(number)) return builder.number_unsigned(number);
    if (int64_t number = 0; is(number)) return builder.number_integer(number);
    double number = 0;
    return builder.number_float(is(number) ? number : NAN, "");
  }
};
// NOLINTEND(readability-identifier-naming)

// Of the two libraries, only RapidJSON can take NaN.
void read_rows(std::string_view text, const std::string& source, Builder& builder) {
  // Files that were joined with cat have one in the middle.
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  rapidjson::MemoryStream stream(text.data(), text.size());
  RowEvents events{{}, builder, source};
  const rapidjson::ParseResult result =
      rapidjson::Reader()
          .Parse<rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag>(stream,
                                                                                         events);
  if (!builder.error.empty()) throw InputError("{}: bad JSON: {}", source, builder.error);
  if (!result.IsError() || result.Code() == rapidjson::kParseErrorTermination) return;
  throw InputError(
      "{}: bad JSON at byte {}: {} Expected one JSON object on each line, or one JSON array",
      source, result.Offset(), rapidjson::GetParseError_En(result.Code()));
}

void follow(std::string_view text, const std::string& source, Checker& checker) {
  if (!Json::sax_parse(text, &checker)) throw InputError("{}: bad JSON: {}", source, checker.error);
}

}  // namespace

void check_json(std::string_view text, const std::string& source) {
  Checker checker;
  follow(text, source, checker);
}

Json parse_json(std::string_view text, const std::string& source) {
  Builder builder;
  follow(text, source, builder);
  return builder.take();
}

Json parse_json_row(std::string_view text, const std::string& source) {
  Builder builder;
  read_rows(text, source, builder);
  return builder.take();
}

void parse_json_items(std::string_view text, const std::string& source,
                      const std::function<bool(const Json&)>& visit) {
  Builder builder(visit);
  read_rows(text, source, builder);
}

}  // namespace ropesearch
