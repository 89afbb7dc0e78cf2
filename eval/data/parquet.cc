#include "eval/data/parquet.h"

#include <arrow/array/array_nested.h>
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "kernels/error.h"

namespace ropesearch {
namespace {

// A row may be a book.
constexpr int64_t kRowsAtATime = 16;

class RemoteFile : public arrow::io::RandomAccessFile {
 public:
  RemoteFile(const ByteRanges& file, std::exception_ptr& failure)
      : file_(file), failure_(failure) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return file_.size; }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Seek(int64_t position) override {
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t count) override try {
    std::string bytes = file_.read(position_, count);
    position_ += std::ssize(bytes);
    return arrow::Buffer::FromString(std::move(bytes));
  } catch (...) {
    failure_ = std::current_exception();
    return arrow::Status::IOError("not fetched");
  }

  arrow::Result<int64_t> Read(int64_t count, void* out) override {
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Buffer> bytes, Read(count));
    std::copy_n(bytes->data(), bytes->size(), static_cast<uint8_t*>(out));
    return bytes->size();
  }

 private:
  const ByteRanges& file_;
  std::exception_ptr& failure_;  // It must not unwind through Arrow.
  int64_t position_ = 0;
};

arrow::Result<Json> json_of(const arrow::Scalar& value);

arrow::Result<Json> json_at(const arrow::Array& values, int64_t index) {
  ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Scalar> value, values.GetScalar(index));
  return json_of(*value);
}

arrow::Result<Json> json_of(const arrow::Scalar& value) {
  if (!value.is_valid) return Json();
  if (const auto* text = dynamic_cast<const arrow::BaseBinaryScalar*>(&value))
    return Json(text->view());
  if (const auto* coded = dynamic_cast<const arrow::DictionaryScalar*>(&value)) {
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Scalar> decoded, coded->GetEncodedValue());
    return json_of(*decoded);
  }
  if (const auto* list = dynamic_cast<const arrow::BaseListScalar*>(&value)) {
    Json items = Json::array();
    for (int64_t i = 0; i < list->value->length(); ++i) {
      ARROW_ASSIGN_OR_RAISE(Json item, json_at(*list->value, i));
      items.push_back(std::move(item));
    }
    return items;
  }
  if (const auto* members = dynamic_cast<const arrow::StructScalar*>(&value)) {
    Json object = Json::object();
    for (int i = 0; i < value.type->num_fields(); ++i) {
      ARROW_ASSIGN_OR_RAISE(Json member, json_of(*members->value[i]));
      // A struct has every key that any row has. A turn's text is there even if it is null.
      const std::string& key = value.type->field(i)->name();
      if (!member.is_null() || key == "content" || key == "value") object[key] = std::move(member);
    }
    return object;
  }
  const std::string written = value.ToString();
  return Json::accept(written) ? Json::parse(written) : Json(written);
}

// Text within structs is named with dots, and whatever lies in a list by its whole column. Empty
// for a lone number.
std::string name_of(const parquet::ColumnDescriptor& leaf) {
  if (leaf.max_repetition_level() > 0) return leaf.path()->ToDotVector().front();
  return leaf.physical_type() == parquet::Type::BYTE_ARRAY ? leaf.path()->ToDotString() : "";
}

arrow::Result<Json> row_of(const arrow::RecordBatch& batch, int64_t index,
                           const std::vector<std::string>& chosen) {
  Json row = Json::object();
  for (int column = 0; column < batch.num_columns(); ++column) {
    std::string name = batch.column_name(column);
    std::shared_ptr<arrow::Array> values = batch.column(column);
    while (std::ranges::count(chosen, name) == 0 && values->type_id() == arrow::Type::STRUCT) {
      name += "." + values->type()->field(0)->name();
      ARROW_ASSIGN_OR_RAISE(values, static_cast<arrow::StructArray&>(*values).GetFlattenedField(0));
    }
    ARROW_ASSIGN_OR_RAISE(row[name], json_at(*values, index));
  }
  return row;
}

arrow::Result<std::unique_ptr<parquet::arrow::FileReader>> open(const ParquetRequest& request,
                                                                std::exception_ptr& failure) {
  // A page at a time, and not a whole row group.
  parquet::ReaderProperties pages;
  pages.enable_buffered_stream();
  parquet::ArrowReaderProperties rows;
  rows.set_pre_buffer(false);
  rows.set_batch_size(kRowsAtATime);
  parquet::arrow::FileReaderBuilder builder;
  ARROW_RETURN_NOT_OK(
      request.remote == nullptr
          ? builder.OpenFile(request.path, false, pages)
          : builder.Open(std::make_shared<RemoteFile>(*request.remote, failure), pages));
  return builder.properties(rows)->Build();
}

arrow::Status read_rows(const ParquetRequest& request, std::exception_ptr& failure) {
  ARROW_ASSIGN_OR_RAISE(const auto file, open(request, failure));
  const parquet::SchemaDescriptor& schema = *file->parquet_reader()->metadata()->schema();
  std::vector<std::string> names;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    const std::string name = name_of(*schema.Column(leaf));
    if (!name.empty() && (names.empty() || names.back() != name)) names.push_back(name);
  }
  const std::vector<std::string> chosen = request.choose(names);
  std::vector<int> leaves;
  for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
    if (std::ranges::count(chosen, name_of(*schema.Column(leaf))) > 0) leaves.push_back(leaf);
  }
  std::vector<int> groups(file->num_row_groups());
  std::iota(groups.begin(), groups.end(), 0);
  ARROW_ASSIGN_OR_RAISE(const auto batches, file->GetRecordBatchReader(groups, leaves));
  for (const auto& next : *batches) {
    ARROW_RETURN_NOT_OK(next.status());
    for (int64_t index = 0; index < (*next)->num_rows(); ++index) {
      ARROW_ASSIGN_OR_RAISE(const Json row, row_of(**next, index, chosen));
      if (!request.visit(row)) return arrow::Status::OK();
    }
  }
  return arrow::Status::OK();
}

}  // namespace
}  // namespace ropesearch

void ropesearch_read_parquet(const ropesearch::ParquetRequest& request) {
  std::exception_ptr failure;
  arrow::Status status;
  try {
    status = ropesearch::read_rows(request, failure);
  } catch (const parquet::ParquetException& error) {
    status = arrow::Status::Invalid(error.what());
  }
  if (failure) std::rethrow_exception(failure);
  if (!status.ok()) throw ropesearch::InputError("{}: {}", request.path, status.message());
}
