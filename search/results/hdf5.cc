#include "search/results/hdf5.h"

#include <H5Cpp.h>

#include "eval/io/serialise.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

using Shape = std::vector<hsize_t>;  // Empty for a scalar.

H5::DataType type_of(float /*value*/) { return H5::PredType::NATIVE_FLOAT; }
H5::DataType type_of(double /*value*/) { return H5::PredType::NATIVE_DOUBLE; }
H5::DataType type_of(int64_t /*value*/) { return H5::PredType::NATIVE_INT64; }
H5::StrType type_of(const char* /*value*/) {
  H5::StrType text(H5::PredType::C_S1, H5T_VARIABLE);
  text.setCset(H5T_CSET_UTF8);
  return text;
}

template <class T>
void dataset(const H5::Group& group, const std::string& name, const T* values, const Shape& shape) {
  const H5::DataSpace space(static_cast<int>(shape.size()), shape.data());
  group.createDataSet(name, type_of(T{}), space).write(values, type_of(T{}));
}

template <class T>
void attribute(const H5::Group& group, const char* name, T value) {
  group.createAttribute(name, type_of(value), H5::DataSpace()).write(type_of(value), &value);
}

template <class Row, class Get>
void column(const H5::Group& group, const char* name, const std::vector<Row>& rows, Get get) {
  std::vector<decltype(get(rows.front()))> values(rows.size());
  std::ranges::transform(rows, values.begin(), get);
  dataset(group, name, values.data(), {values.size()});
}

// Calls `visit` with each number or list of numbers in `value`, named by the path to it. Gains
// are left out: only a winner has them.
template <class T>
void for_leaves(const T& value, const std::string& path, const auto& visit) {
  if constexpr (serialisation::HasFields<T>) {
    T::fields(value, [&](const char* name, const auto& field) {
      if constexpr (!std::is_same_v<decltype(field), const HeadGains&>)
        for_leaves(field, path.empty() ? name : path + "_" + name, visit);
    });
  } else if constexpr (serialisation::List<T>) {
    visit(path, std::span(value), Shape{value.size()});
  } else {
    visit(path, std::span(&value, 1), Shape{});
  }
}

void write_scaling(const H5::Group& group, const Scaling& scaling) {
  for_leaves(scaling, "", [&](const std::string& name, auto values, const Shape& shape) {
    dataset(group, name, values.data(), shape);
  });
}

// Candidates or trials. Each field of a scaling is a dataset with a row for each.
template <class Row>
void write_rows(const H5::Group& group, const std::vector<Row>& rows, int64_t pairs) {
  const Scaling blank{std::vector<float>(pairs)};
  for_leaves(blank, "", [&]<class T>(const std::string& name, std::span<const T>, Shape shape) {
    std::vector<T> all;
    for (const Row& row : rows) {
      for_leaves(row.scaling, "", [&](const std::string& other, auto values, const Shape&) {
        if (other == name) all.insert(all.end(), values.begin(), values.end());
      });
    }
    shape.insert(shape.begin(), rows.size());
    if (all.size() != rows.size() * (shape.size() > 1 ? shape[1] : 1))
      throw std::runtime_error("the journal holds a scaling of another model");
    dataset(group, name, all.data(), shape);
  });
  column(group, "loss", rows, [](const Row& row) { return row.loss; });
  column(group, "samples_scored", rows, [](const Row& row) { return row.samples; });
  column(group, "status", rows,
         [](const Row& row) { return std::isnan(row.loss) ? "failed" : "scored"; });
}

void write_winner(const H5::Group& group, const Trial& winner, const Scaling& short_scaling) {
  write_scaling(group, winner.scaling);
  dataset(group, "short_factors", short_scaling.factors.data(), {short_scaling.factors.size()});
  dataset(group, "loss", &winner.loss, {});
  dataset(group, "samples_scored", &winner.samples, {});
}

void write_result(const H5::Group& root, const Result& result, int64_t layers) {
  const int64_t pairs = result.settings.rotary_pairs;
  const H5::Group candidates = root.createGroup("candidates");
  write_rows(candidates, result.candidates, pairs);
  column(candidates, "generation", result.candidates,
         [](const Candidate& row) { return row.generation; });
  const H5::Group races = root.createGroup("races");
  for (const auto& [stage, trials] : result.races) {
    const H5::Group group = races.createGroup(stage);
    write_rows(group, trials, pairs);
    column(group, "name", trials, [](const Trial& row) { return row.name.c_str(); });
  }
  if (!result.winners) return;
  const H5::Group best = root.createGroup("best");
  const Winners& winners = *result.winners;
  write_winner(best.createGroup("exportable"), winners.exportable, winners.short_scaling);
  write_winner(best.createGroup("overall"), winners.overall, winners.short_scaling);
  if (!winners.with_gains) return;
  const H5::Group group = best.createGroup("with_gains");
  write_winner(group, winners.with_gains->trial, winners.with_gains->short_scaling);
  const HeadGains& gains = winners.with_gains->trial.scaling.gains;
  const Shape shape{static_cast<hsize_t>(layers), gains.query.size() / layers};
  dataset(group, "query_gains", gains.query.data(), shape);
  dataset(group, "output_gains", gains.output.data(), shape);
}

void write_settings(const H5::Group& root, const SearchSettings& settings) {
  attribute(root, "format_version", kFormatVersion);
  attribute(root, "original_length", settings.original_length);
  attribute(root, "target_length", settings.target_length);
  attribute(root, "seed", settings.seed);
  attribute(root, "model_fingerprint", settings.model_fingerprint.c_str());
  attribute(root, "algorithm", settings.algorithm.c_str());
  attribute(root, "objective", settings.objective.c_str());
  attribute(root, "base", settings.base);
}

// Older releases of the C++ API have no call for this.
std::string image_of(const H5::H5File& file) {
  file.flush(H5F_SCOPE_GLOBAL);
  std::string image(std::max<ssize_t>(H5Fget_file_image(file.getId(), nullptr, 0), 0), '\0');
  if (H5Fget_file_image(file.getId(), image.data(), image.size()) <= 0)
    throw H5::FileIException("H5Fget_file_image", "no image of the file");
  return image;
}

}  // namespace

std::string hdf5_image(const Result& result, int64_t layers, const std::string& settings,
                       const std::string& config) try {
  constexpr size_t kGrowth = 1 << 16;
  const H5::FileAccPropList access;
  access.setCore(kGrowth, /*backing_store=*/false);
  // The name is never created, but HDF5 would read a file that had it.
  const H5::H5File file("/dev/null/search.h5", H5F_ACC_TRUNC, H5::FileCreatPropList::DEFAULT,
                        access);
  const H5::Group root = file.openGroup("/");
  write_settings(root, result.settings);
  attribute(root, "finished", int64_t{result.verdict.has_value()});
  attribute(root, "settings", settings.c_str());
  if (result.winners) attribute(root, "config", config.c_str());
  write_result(root, result, layers);
  return image_of(file);
} catch (const H5::Exception& error) {
  throw std::runtime_error("HDF5 could not build search.h5: " + error.getDetailMsg());
}

}  // namespace ropesearch
