#include "search/results/hdf5.h"

#include <hdf5.h>

#include <nlohmann/json.hpp>

namespace ropesearch {
namespace {

template <class Status>
Status checked(Status status) {
  if (status < 0) throw std::runtime_error("HDF5 could not build search.h5");
  return status;
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

template <class T>
hid_t new_type() {
  if constexpr (std::is_same_v<T, float>) return H5Tcopy(H5T_NATIVE_FLOAT);
  if constexpr (std::is_same_v<T, double>) return H5Tcopy(H5T_NATIVE_DOUBLE);
  if constexpr (std::is_same_v<T, int64_t>) return H5Tcopy(H5T_NATIVE_INT64);
  const hid_t text = checked(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(text, H5T_VARIABLE));
  checked(H5Tset_cset(text, H5T_CSET_UTF8));
  return text;
}

// Each takes float, double, int64_t or const char*. An empty shape is a scalar.
template <class T>
void dataset(hid_t group, const char* name, const T* values, const std::vector<hsize_t>& shape) {
  const Handle type(new_type<T>());
  const Handle space(H5Screate_simple(static_cast<int>(shape.size()), shape.data(), nullptr));
  const Handle set(H5Dcreate2(group, name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Dwrite(set, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
}

template <class T>
void attribute(hid_t owner, const char* name, T value) {
  const Handle type(new_type<T>());
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle made(H5Acreate2(owner, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(made, type, &value));
}

Handle group_in(hid_t parent, const std::string& name) {
  return Handle(H5Gcreate2(parent, name.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
}

template <class Row, class Get>
void column(hid_t group, const char* name, const std::vector<Row>& rows, Get get) {
  std::vector<decltype(get(rows.front()))> values(rows.size());
  std::ranges::transform(rows, values.begin(), get);
  dataset(group, name, values.data(), {values.size()});
}

// Candidates or entrants.
template <class Row>
void write_rows(hid_t group, const std::vector<Row>& rows, hsize_t pairs) {
  std::vector<float> factors;
  for (const Row& row : rows) std::ranges::copy(row.scaling.factors, std::back_inserter(factors));
  dataset(group, "factors", factors.data(), {rows.size(), pairs});
  column(group, "start_tokens", rows, [](const Row& row) { return row.scaling.start_tokens; });
  column(group, "attention_factor", rows,
         [](const Row& row) { return row.scaling.attention_factor; });
  column(group, "loss", rows, [](const Row& row) { return row.loss; });
  column(group, "samples_scored", rows, [](const Row& row) { return row.samples; });
  column(group, "status", rows,
         [](const Row& row) { return std::isnan(row.loss) ? "failed" : "scored"; });
}

void write_winner(hid_t group, const Entrant& winner, const Scaling& short_scaling) {
  const Scaling& scaling = winner.scaling;
  dataset(group, "factors", scaling.factors.data(), {scaling.factors.size()});
  dataset(group, "short_factors", short_scaling.factors.data(), {short_scaling.factors.size()});
  dataset(group, "start_tokens", &scaling.start_tokens, {});
  dataset(group, "attention_factor", &scaling.attention_factor, {});
  dataset(group, "loss", &winner.loss, {});
  dataset(group, "samples_scored", &winner.samples, {});
}

void write_result(hid_t file, const Result& result, hsize_t pairs) {
  const Handle candidates = group_in(file, "candidates");
  write_rows(candidates, result.candidates, pairs);
  column(candidates, "generation", result.candidates,
         [](const Candidate& row) { return row.generation; });
  const Handle races = group_in(file, "races");
  for (const auto& [stage, entrants] : result.races) {
    const Handle group = group_in(races, stage);
    write_rows(group, entrants, pairs);
    column(group, "name", entrants, [](const Entrant& row) { return row.name.c_str(); });
  }
  if (!result.winners) return;
  const Handle best = group_in(file, "best");
  const Winners& winners = *result.winners;
  write_winner(group_in(best, "exportable"), winners.exportable, winners.short_scaling);
  write_winner(group_in(best, "overall"), winners.overall, winners.short_scaling);
}

}  // namespace

std::string hdf5_image(const Result& result, const Json& settings, const std::string& config) {
  constexpr size_t kGrowth = 1 << 16;
  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_core(access, kGrowth, /*backing_store=*/false));
  // The name is never created, but HDF5 would read a file that had it.
  const Handle file(H5Fcreate("/dev/null/search.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access));
  for (const char* key : {"format_version", "original_length", "target_length", "seed"}) {
    attribute(file, key, settings.at(key).get<int64_t>());
  }
  for (const char* key : {"model_fingerprint", "algorithm", "objective"}) {
    attribute(file, key, settings.at(key).get<std::string>().c_str());
  }
  attribute(file, "base", settings.at("base").get<double>());
  attribute(file, "finished", int64_t{result.verdict.has_value()});
  attribute(file, "settings", settings.dump().c_str());
  if (result.winners) attribute(file, "config", config.c_str());
  write_result(file, result, settings.at("rotary_pairs"));

  checked(H5Fflush(file, H5F_SCOPE_GLOBAL));
  std::string image(checked(H5Fget_file_image(file, nullptr, 0)), '\0');
  checked(H5Fget_file_image(file, image.data(), image.size()));
  return image;
}

}  // namespace ropesearch
