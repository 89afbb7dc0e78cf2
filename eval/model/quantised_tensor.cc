#include "eval/model/quantised_tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "eval/io/words.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using Shape = std::vector<int64_t>;

constexpr std::string_view kWeight = ".weight";
constexpr Words kByteCodes{"F8_E4M3 F8_E5M2 I8 U8"};
constexpr Words kFloats{"F32 BF16 F16"};
constexpr Words kScales{"F32 BF16 F16 F8_E8M0 U8"};

// What a tensor's type holds, unless it is packed. Of I32 only the width is used.
Code code_named(const std::string& dtype) {
  static const std::map<std::string, Code> kCodes = {
      {"F32", Code::f32},      {"BF16", Code::bf16},    {"F16", Code::f16},
      {"F8_E4M3", Code::e4m3}, {"F8_E5M2", Code::e5m2}, {"F8_E8M0", Code::e8m0},
      {"I8", Code::int8},      {"U8", Code::uint8},     {"I32", Code::f32}};
  return kCodes.at(dtype);
}

// Such as "up_proj.qweight" for "up_proj.weight".
std::string sibling(const std::string& name, const char* own) {
  return name.substr(0, name.size() - (name.ends_with(kWeight) ? kWeight.size() : 0)) + "." + own;
}

double count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<>());
}

// Whether some element has all the bits of `mask`.
template <class Word>
bool any_has(const Plane& plane, Word mask) {
  bool found = false;
  for (int64_t at = 0; at < plane.bytes; at += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, plane.data + at, sizeof word);
    found |= (word & mask) == mask;
  }
  return found;
}

bool all_finite(const Plane& scales) {
  if (scales.code == Code::f32) return !any_has<uint32_t>(scales, 0x7F800000);
  if (scales.code == Code::bf16) return !any_has<uint16_t>(scales, 0x7F80);
  if (scales.code == Code::f16) return !any_has<uint16_t>(scales, 0x7C00);
  return !any_has<uint8_t>(scales, scales.code == Code::e4m3 ? 0x7F : 0xFF);
}

// Integers of `bits` in the words of an I32 tensor.
struct Packed {
  int bits;

  Code code() const { return bits == 4 ? Code::uint4 : Code::uint8; }
  int64_t each() const { return 32 / bits; }
  int run_bits() const { return std::countr_zero(static_cast<uint64_t>(each())); }
  int64_t words(int64_t count) const { return ceil_div(count, each()); }
  int64_t padded(int64_t count) const { return round_up(count, each()); }
};

class Reader {
 public:
  Reader(const Shards& shards, const QuantisationConfig& config, const std::string& name,
         const Shape& shape)
      : shards_(shards),
        config_(config),
        name_(name),
        stack_(shape.begin(), shape.end() - 2),
        rows_(shape.end()[-2]),
        cols_(shape.back()) {
    stored().matrix_rows = rows_;
  }

  QuantisedTensor read() {
    // ModelOpt's AWQ and SVDQuant multiply a module's input first.
    if (const std::string extra = sibling(name_, "pre_quant_scale"); shards_.has(extra))
      refuse(extra, "a scale on the activations is not implemented");
    if (shards_.has(name_)) {
      dtype(name_) == "U8" ? read_nvfp4(name_) : read_bytes();
    } else if (const std::string packed = name_ + "_packed"; shards_.has(packed)) {
      dtype(packed) == "U8" ? read_nvfp4(packed) : read_packed(packed);
    } else {
      shards_.has(name_ + "_blocks") ? read_mxfp4() : read_awq_or_gptq();
    }
    if (!all_finite(stored().scales))
      refuse(tensor_.scales_name, "a scale is not finite; download the file again");
    return tensor_;
  }

 private:
  Quantisation& stored() { return tensor_.stored; }

  [[noreturn]] void refuse(const std::string& tensor, const std::string& cause) const {
    throw InputError("{}: {}: {}", shards_.source_of(tensor), tensor, cause);
  }

  const StoredTensor& find(const std::string& tensor) const {
    if (shards_.has(tensor)) return shards_.file_of(tensor).at(tensor);
    throw InputError("{}: the weights have no tensor {}, which the quantised {} needs",
                     shards_.source_of(tensor), tensor, name_);
  }
  const std::string& dtype(const std::string& tensor) const { return find(tensor).dtype; }

  Shape stacked(const Shape& each) const {
    Shape shape = stack_;
    shape.insert(shape.end(), each.begin(), each.end());
    return shape;
  }

  Plane plane(const std::string& tensor, Words dtypes, const Shape& shape, Axis rows = {},
              Axis cols = {}) const {
    const StoredTensor& found = find(tensor);
    if (!dtypes.has(found.dtype) || found.dtype.find(' ') != std::string::npos)
      refuse(tensor, fmt::format("its dtype is {}; expected one of {}", found.dtype, dtypes.text));
    if (found.shape != shape) {
      refuse(tensor,
             fmt::format("its shape is {}, but config.json implies {}", found.shape, shape));
    }
    const Code code = code_named(found.dtype);
    if (count_of(shape) * bits_of(code) != 8 * static_cast<double>(found.bytes.size())) {
      refuse(tensor, fmt::format("{} bytes do not hold the shape {} in {}", found.bytes.size(),
                                 shape, found.dtype));
    }
    return {reinterpret_cast<const std::byte*>(found.bytes.data()), std::ssize(found.bytes), code,
            rows, cols};
  }

  static Plane holding(Code code, Plane plane) {
    plane.code = code;
    return plane;
  }

  // The width among the config's for which the tensor has the shape that it gives.
  template <class ShapeOf>
  Packed packing_of(const std::string& tensor, const ShapeOf& shape_of) const {
    if (config_.bits.empty()) refuse(tensor, "config.json does not say how many bits it packs");
    for (const int bits : config_.bits) {
      if (find(tensor).shape == shape_of(Packed{bits})) return {bits};
    }
    return {config_.bits[0]};
  }

  Block grid() const {
    return {ceil_div(rows_, tensor_.stored.block_rows), ceil_div(cols_, tensor_.stored.block_cols)};
  }

  // Takes the block that gives the scales their shape. A side of one may be left out of that.
  void read_scales(const std::string& tensor, Words dtypes, const std::vector<Block>& blocks) {
    const Shape& shape = tensor_.scales_shape = find(tensor).shape;
    tensor_.scales_name = tensor;
    Shape first;
    for (const Block& block : blocks) {
      stored().block_rows = block.rows;
      stored().block_cols = block.cols;
      const auto [rows, cols] = grid();
      const bool transposed = tensor_.scales_transposed;
      const Shape whole = stacked(transposed ? Shape{cols, rows} : Shape{rows, cols});
      if (first.empty()) first = whole;
      if (shape != whole && (cols > 1 || shape != stacked({rows})) &&
          (rows * cols > 1 || shape != stack_))
        continue;
      Plane& scales = stored().scales = transposed ? plane(tensor, dtypes, shape, {1}, {rows})
                                                   : plane(tensor, dtypes, shape, {cols}, {1});
      if (scales.code == Code::uint8) scales.code = Code::e8m0;
      return;
    }
    refuse(tensor, fmt::format("its shape is {}, but config.json implies {} for a weight of {}",
                               shape, first, stacked({rows_, cols_})));
  }

  // The config's, and then a scale for each row and one for all.
  std::vector<Block> any_blocks() const {
    std::vector<Block> blocks = config_.blocks;
    // Of two that give one shape, that which leaves no partial block is meant.
    std::stable_partition(blocks.begin(), blocks.end(),
                          [&](const Block& b) { return cols_ % b.cols == 0; });
    blocks.insert(blocks.end(), {{1, cols_}, {rows_, cols_}});
    return blocks;
  }

  void read_groups(const std::string& tensor) {
    if (!shards_.has(tensor)) return;
    Quantisation shuffled = stored();
    shuffled.groups = plane(tensor, {"I32"}, {cols_});
    std::vector<int64_t> groups(cols_);
    bool in_order = true;
    for (int64_t col = 0; col < cols_; ++col) {
      groups[col] = shuffled.scale_col(col);
      in_order = in_order && groups[col] == stored().scale_col(col);
    }
    // compressed-tensors leaves them all at -1 where it has not reordered.
    if (in_order || std::ranges::count(groups, -1) == cols_) return;
    if (const auto [least, most] = std::ranges::minmax(groups); least < 0 || most >= grid().cols) {
      refuse(tensor, fmt::format("it names group {}, but {} has {} groups",
                                 least < 0 ? least : most, tensor_.scales_name, grid().cols));
    }
    stored() = shuffled;
  }

  // compressed-tensors packs them down the rows, and with the same offset as the codes.
  void read_zeros(std::optional<Packed> packed) {
    const std::string tensor = name_ + "_zero_point";
    if (!shards_.has(tensor) && !config_.always_asymmetric) return;
    const auto [rows, cols] = grid();
    if (packed && dtype(tensor) == "I32" && stack_.empty()) {
      stored().zeros = holding(
          packed->code(), plane(tensor, {"I32"}, {packed->words(rows), cols},
                                {cols * packed->each(), packed->run_bits()}, {packed->each()}));
      stored().zero_offset = 0;
    } else {
      stored().zeros = plane(tensor, {"I8 F8_E4M3 F32 BF16 F16"}, tensor_.scales_shape, {cols});
    }
  }

  void read_bytes() {
    stored().codes = plane(name_, kByteCodes, stacked({rows_, cols_}), {cols_});
    // Both multiply the codes, whatever the name says.
    const bool inverse = shards_.has(name_ + "_scale_inv") ||
                         (config_.method == "fp8" && !shards_.has(name_ + "_scale"));
    read_scales(name_ + (inverse ? "_scale_inv" : "_scale"), kScales, any_blocks());
    read_zeros(std::nullopt);
    read_groups(name_ + "_g_idx");
  }

  void read_packed(const std::string& tensor) {
    const auto shape_of = [&](Packed packed) { return stacked({rows_, packed.words(cols_)}); };
    const Packed packed = packing_of(tensor, shape_of);
    stored().codes =
        holding(packed.code(), plane(tensor, {"I32"}, shape_of(packed), {packed.padded(cols_)}));
    stored().zero_offset = packed.bits == 4 ? 8 : 128;
    read_scales(name_ + "_scale", kFloats, any_blocks());
    read_zeros(packed);
    read_groups(name_ + "_g_idx");
  }

  void read_mxfp4() {
    const int64_t blocks = ceil_div(cols_, 32);
    stored().codes = holding(
        Code::e2m1, plane(name_ + "_blocks", {"U8"}, stacked({rows_, blocks, 16}), {32 * blocks}));
    read_scales(name_ + "_scales", {"U8 F8_E8M0"}, {{1, 32}});
  }

  // compressed-tensors stores MXFP4 under the same names, with its own type of scale.
  void read_nvfp4(const std::string& tensor) {
    stored().codes = holding(Code::e2m1, plane(tensor, {"U8"}, stacked({rows_, ceil_div(cols_, 2)}),
                                               {round_up(cols_, 2)}));
    const std::string scales = name_ + "_scale";
    if (tensor != name_ && dtype(scales) == "U8") return read_scales(scales, {"U8"}, {{1, 32}});
    read_scales(scales, {"F8_E4M3"}, {{1, 16}});
    // ModelOpt's multiplies, and that of compressed-tensors divides.
    const std::string global = name_ + (tensor == name_ ? "_scale_2" : "_global_scale");
    const Plane one = plane(global, {"F32"}, find(global).shape.empty() ? Shape{} : Shape{1});
    float value = 0;
    std::memcpy(&value, one.data, sizeof value);
    stored().factor = tensor == name_ ? value : 1 / value;
    if (!std::isfinite(value) || !std::isfinite(stored().factor))
      refuse(global, fmt::format("the scale is {}; download the file again", value));
  }

  // Both store the transpose. AWQ packs a word with outputs, and GPTQ with inputs.
  void read_awq_or_gptq() {
    const std::string tensor = sibling(name_, "qweight");
    const bool awq = config_.method == "awq";
    if ((!awq && config_.method != "gptq") || !stack_.empty())
      refuse(tensor, "expected one matrix, and awq or gptq as config.json's quant_method");
    const auto shape_of = [&](Packed packed) {
      return awq ? Shape{cols_, packed.words(rows_)} : Shape{packed.words(cols_), rows_};
    };
    const Packed packed = packing_of(tensor, shape_of);
    const auto by_outputs = [&](const std::string& own, int64_t lines) {
      return holding(packed.code(),
                     plane(own, {"I32"}, {lines, packed.words(rows_)},
                           {packed.each(), packed.run_bits(), awq}, {packed.padded(rows_)}));
    };
    stored().codes =
        awq ? by_outputs(tensor, cols_)
            : holding(packed.code(), plane(tensor, {"I32"}, shape_of(packed), {packed.each()},
                                           {rows_ * packed.each(), packed.run_bits()}));
    std::vector<Block> groups = any_blocks();
    groups.pop_back();
    tensor_.scales_transposed = true;
    read_scales(sibling(name_, "scales"), kFloats, groups);
    stored().zeros = by_outputs(sibling(name_, "qzeros"), grid().cols);
    stored().zero_offset = config_.lowered_zeros ? 1 : 0;
    read_groups(sibling(name_, "g_idx"));
  }

  const Shards& shards_;
  const QuantisationConfig& config_;
  const std::string& name_;
  Shape stack_;  // The sizes before a matrix's own.
  int64_t rows_;
  int64_t cols_;
  QuantisedTensor tensor_;
};

}  // namespace

bool is_quantised(const Shards& shards, const std::string& name) {
  if (shards.has(name)) return kByteCodes.has(shards.file_of(name).at(name).dtype);
  return shards.has(name + "_packed") || shards.has(name + "_blocks") ||
         (name.ends_with(kWeight) && shards.has(sibling(name, "qweight")));
}

QuantisedTensor read_quantised(const Shards& shards, const QuantisationConfig& config,
                               const std::string& name, const std::vector<int64_t>& shape) {
  return Reader(shards, config, name, shape).read();
}

}  // namespace ropesearch
