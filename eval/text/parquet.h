// The one function of the module that links Apache Arrow.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

// Calls `visit` with each row's number, from 1, and its text, until that returns false. A null is
// an empty text. Throws InputError.
extern "C" __attribute__((visibility("default"))) void ropesearch_read_parquet(
    const std::string& path, const std::string& column,
    const std::function<bool(int64_t, std::string_view)>& visit);
