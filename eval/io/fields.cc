#include "eval/io/fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {

Fields::Fields(const Json& object, std::string source)
    : object_(&object), source_(std::move(source)) {
  if (!object.is_object()) {
    throw InputError("{}: expected a JSON object, found {}", source_, object.type_name());
  }
}

bool Fields::has(const std::string& key) const {
  const auto found = object_->find(key);
  return found != object_->end() && !found->is_null();
}

std::vector<std::string> Fields::keys() const {
  std::vector<std::string> keys;
  for (const auto& [key, value] : object_->items()) {
    if (!value.is_null()) keys.push_back(key);
  }
  return keys;
}

Fields Fields::object(const std::string& key) const { return {at(key), source_ + ": " + key}; }

std::string Fields::text(const std::string& key,
                         const std::optional<std::string>& otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  if (!at(key).is_string()) refuse(key, at(key), "a string");
  return at(key).get<std::string>();
}

bool Fields::flag(const std::string& key, bool otherwise) const {
  if (!has(key)) return otherwise;
  if (!at(key).is_boolean()) refuse(key, at(key), "true or false");
  return at(key).get<bool>();
}

double Fields::number(const std::string& key, std::optional<double> otherwise) const {
  if (otherwise && !has(key)) return *otherwise;
  if (!at(key).is_number() || !std::isfinite(at(key).get<double>()))
    refuse(key, at(key), "a number");
  return at(key).get<double>();
}

double Fields::positive(const std::string& key, std::optional<double> otherwise) const {
  const double value = number(key, otherwise);
  if (!(value > 0)) refuse(key, value, "a number above 0");
  return value;
}

int64_t Fields::count(const std::string& key, std::optional<int64_t> otherwise,
                      int64_t least) const {
  if (otherwise && !has(key)) return *otherwise;
  const double value = number(key);
  if (value != std::floor(value) || value < static_cast<double>(least) || value > INT32_MAX) {
    refuse(key, at(key), fmt::format("a whole number from {} to {}", least, INT32_MAX));
  }
  return static_cast<int64_t>(value);
}

std::vector<std::string> Fields::texts(const std::string& key) const {
  if (!at(key).is_array()) refuse(key, at(key), "a list");
  std::vector<std::string> values;
  for (const Json& item : at(key)) {
    if (!item.is_string()) refuse(key, item, "strings");
    values.push_back(item.get<std::string>());
  }
  return values;
}

std::vector<float> Fields::positives(const std::string& key) const {
  if (!at(key).is_array()) refuse(key, at(key), "a list");
  std::vector<float> values;
  for (const Json& item : at(key)) {
    values.push_back(item.is_number() ? item.get<float>() : 0);
    if (!(values.back() > 0 && std::isfinite(values.back()))) refuse(key, item, "numbers above 0");
  }
  return values;
}

std::vector<int64_t> Fields::indices(const std::string& key, int64_t limit) const {
  if (!at(key).is_array()) refuse(key, at(key), "a list");
  std::vector<int64_t> values;
  for (const Json& item : at(key)) {
    values.push_back(item.is_number_integer() ? item.get<int64_t>() : -1);
    if (values.back() < 0 || values.back() >= limit) {
      refuse(key, item, fmt::format("whole numbers from 0 to {}", limit - 1));
    }
  }
  return values;
}

const Json& Fields::at(const std::string& key) const {
  if (!has(key)) throw InputError("{}: \"{}\" is missing", source_, key);
  return object_->at(key);
}

void Fields::refuse(const std::string& key, const Json& found, const std::string& expected) const {
  throw InputError("{}: \"{}\" has {:.60}; expected {}", source_, key, found.dump(), expected);
}

}  // namespace ropesearch
