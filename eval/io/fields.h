// Typed access to a JSON object of a user's, with errors that name the file and the key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/io/files.h"

namespace ropesearch {

// A null counts as absent. A getter with no default throws InputError for an absent key.
// The object must outlive this view.
class Fields {
 public:
  Fields(const Json& object, std::string source);

  const std::string& source() const { return source_; }
  bool has(const std::string& key) const;
  std::vector<std::string> keys() const;
  Fields object(const std::string& key) const;
  std::string text(const std::string& key, const std::optional<std::string>& otherwise = {}) const;
  bool flag(const std::string& key, bool otherwise) const;
  double number(const std::string& key, std::optional<double> otherwise = {}) const;
  double positive(const std::string& key, std::optional<double> otherwise = {}) const;
  // A whole number from `least` to 2^31 - 1, so that the product of two cannot overflow.
  int64_t count(const std::string& key, std::optional<int64_t> otherwise = {},
                int64_t least = 1) const;
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<float> positives(const std::string& key) const;
  // Whole numbers from 0 to limit - 1.
  std::vector<int64_t> indices(const std::string& key, int64_t limit) const;

 private:
  const Json& at(const std::string& key) const;
  [[noreturn]] void refuse(const std::string& key, const Json& found,
                           const std::string& expected) const;

  const Json* object_;
  std::string source_;
};

}  // namespace ropesearch
