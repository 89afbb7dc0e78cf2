// One serialisation of our own values, for journals, for messages between ranks and for hashes.
//
// A struct lists its fields in a static `fields(self, visit)`, through a structured binding, so
// that a field which is not listed does not compile. A field at its default is left out: adding one
// changes no stored hash, and older records still read.
#pragma once

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <ranges>

#include "eval/io/files.h"
#include "eval/io/hash.h"

namespace ropesearch {

namespace serialisation {

struct AnyField {
  void operator()(const char* /*name*/, const auto& /*field*/) const {}
};

template <class T>
concept HasFields = requires(T& value) {
  T::fields(value, AnyField{});
};

template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <class T>
concept List = std::ranges::range<T> && !std::is_same_v<T, std::string>;

}  // namespace serialisation

// With every field, for files that people and their scripts read.
template <serialisation::HasFields T>
Json serialise_whole(const T& value);

// A number that is not finite becomes null, and reads back as NaN.
template <class T>
Json serialise(const T& value) {
  if constexpr (serialisation::HasFields<T>) {
    Json object = serialise_whole(value);
    const T defaults{};
    T::fields(defaults, [&](const char* name, const auto& field) {
      if (object[name] == serialise(field)) object.erase(name);
    });
    return object;
  } else if constexpr (serialisation::Optional<T>) {
    return value ? serialise(*value) : Json();
  } else if constexpr (serialisation::List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(serialise(item));
    return list;
  } else if constexpr (std::is_floating_point_v<T>) {
    return std::isfinite(value) ? Json(value) : Json();
  } else {
    return value;
  }
}

template <serialisation::HasFields T>
Json serialise_whole(const T& value) {
  Json object = Json::object();
  // Growing would copy the fields so far, and one may be a whole context.
  size_t count = 0;
  T::fields(value, [&](const char*, const auto&) { ++count; });
  object.get_ref<Json::object_t&>().reserve(count);
  T::fields(value, [&](const char* name, const auto& field) { object[name] = serialise(field); });
  return object;
}

// Throws Json::exception for JSON of another shape.
template <class T>
T deserialise(const Json& json) {
  T value{};
  if constexpr (serialisation::HasFields<T>) {
    const auto& object = json.get_ref<const Json::object_t&>();
    T::fields(value, [&]<class Field>(const char* name, Field& field) {
      if (object.count(name) > 0) field = deserialise<Field>(json[name]);
    });
  } else if constexpr (serialisation::Optional<T>) {
    if (!json.is_null()) value = deserialise<typename T::value_type>(json);
  } else if constexpr (serialisation::List<T>) {
    if constexpr (requires { value.resize(0); })
      value.resize(json.get_ref<const Json::array_t&>().size());
    for (size_t i = 0; i < value.size(); ++i)
      value[i] = deserialise<typename T::value_type>(json.at(i));
  } else if constexpr (std::is_floating_point_v<T>) {
    value = static_cast<T>(number_or_nan(json));
  } else {
    json.get_to(value);
  }
  return value;
}

// The same as CBOR.
template <class T>
std::string to_bytes(const T& value) {
  std::string bytes;
  Json::to_cbor(serialise(value), bytes);
  return bytes;
}

template <class T>
T from_bytes(const std::string& bytes) {
  return deserialise<T>(Json::from_cbor(bytes));
}

template <class T>
uint64_t hash_value(const T& value) {
  return hash_of(to_bytes(value));
}

}  // namespace ropesearch
