#include "eval/text/parquet.h"

#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include "kernels/error.h"

namespace {

int find_column(const parquet::SchemaDescriptor& schema, const std::string& path,
                const std::string& name) {
  std::string others;
  for (int index = 0; index < schema.num_columns(); ++index) {
    const parquet::ColumnDescriptor& column = *schema.Column(index);
    if (column.physical_type() != parquet::Type::BYTE_ARRAY || column.max_repetition_level() > 0)
      continue;
    if (column.path()->ToDotString() == name) return index;
    others += (others.empty() ? "" : ", ") + column.path()->ToDotString();
  }
  throw ropesearch::InputError(
      "{}: found no column of text named \"{}\"; give --text-field one of [{}]", path, name,
      others);
}

}  // namespace

void ropesearch_read_parquet(const std::string& path, const std::string& column,
                             const std::function<bool(int64_t, std::string_view)>& visit) try {
  // A page at a time, and not a whole row group.
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();
  const auto file = parquet::ParquetFileReader::OpenFile(path, false, properties);
  const int index = find_column(*file->metadata()->schema(), path, column);
  int64_t row = 0;
  for (int group = 0; group < file->metadata()->num_row_groups(); ++group) {
    const auto reader =
        std::static_pointer_cast<parquet::ByteArrayReader>(file->RowGroup(group)->Column(index));
    while (reader->HasNext()) {
      int16_t level = 0;
      parquet::ByteArray value;
      int64_t values = 0;
      reader->ReadBatch(1, &level, nullptr, &value, &values);
      if (!visit(++row, {reinterpret_cast<const char*>(value.ptr), value.len})) return;
    }
  }
} catch (const parquet::ParquetException& error) {
  throw ropesearch::InputError("{}: {}", path, error.what());
}
