#include "kernels/devices/selftest.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/quantisation.h"
#include "kernels/staging.h"

namespace ropesearch {
namespace {

constexpr cuda::Tiles kTiles;
constexpr int64_t kRows = 77;
constexpr int64_t kQuantisedSide = 64;
constexpr int64_t kHidden = 136;
constexpr int64_t kIntermediate = 203;
constexpr int64_t kVocabulary = kTiles.vocabulary + 35;
constexpr int64_t kLength = kTiles.keys + 2 * kBlockRows + 5;
constexpr int64_t kChunkRows = 2 * kBlockRows;
// The first chunk, one across the edge of a key tile, and a few last rows.
constexpr std::array<int64_t, 3> kChunkStarts{0, kTiles.keys - kBlockRows, kLength - 5};
// Stands in for a window too long to hide any of these keys.
constexpr int64_t kShortWindow = 300;
constexpr int64_t kSmallHeads = 2;

class Inputs {
 public:
  // Multiples of scale / 64 in [-scale, scale]: exact in bf16 if `scale` is a power of two.
  std::vector<float> operator()(int64_t count, float scale = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = (static_cast<float>(random_() % 129) - 64) * scale / 64;
    return values;
  }

 private:
  std::mt19937 random_{1};
};

// Random queries would average over all keys and hide a wrong one. Each of these is a multiple of
// one key, and puts nearly all its weight there if the mask lets it.
std::vector<float> aimed_queries(const AttentionShape& shape, const std::vector<float>& keys,
                                 int64_t first, int64_t rows) {
  constexpr double kScore = 12;
  const double mean_square = static_cast<double>(shape.head_dim) / 3;
  const auto gain = static_cast<float>(
      std::exp2(std::round(std::log2(kScore / (mean_square * static_cast<double>(shape.scale))))));
  std::vector<float> queries;
  for (int64_t at = first; at < first + rows; ++at) {
    const std::array<int64_t, 11> edges{
        at,  at + 1,          at - shape.window, at - shape.window + 1, 0, 63, 64, 127,
        128, kTiles.keys - 1, kTiles.keys};
    for (int64_t head = 0; head < shape.heads; ++head) {
      const int64_t key = std::clamp<int64_t>(edges[(at + head) % edges.size()], 0, kLength - 1);
      const int64_t kv_head = head / (shape.heads / shape.kv_heads);
      for (int64_t i = 0; i < shape.head_dim; ++i) {
        queries.push_back(gain * keys[(key * shape.kv_heads + kv_head) * shape.head_dim + i]);
      }
    }
  }
  return queries;
}

// With a `chunk`, as Dual Chunk Attention.
std::vector<float> run_attention(Backend& backend, const AttentionShape& shape, int64_t chunk = 0) {
  Staging stage(backend);
  Inputs random;
  const int64_t width = shape.heads * shape.head_dim;
  const int64_t kv_width = shape.kv_heads * shape.head_dim;
  const std::vector<float> host_keys = random(kLength * kv_width);
  const Matrix keys = stage.operand(host_keys, kv_width);
  const int64_t value_width = shape.kv_heads * shape.value_dim();
  const Matrix values = stage.operand(random(kLength * value_width), value_width);
  std::vector<float> result;
  for (const int64_t first : kChunkStarts) {
    const int64_t rows = std::min(kChunkRows, kLength - first);
    const Matrix out = stage.operand(rows, shape.heads * shape.value_dim());
    const auto aimed = [&](int64_t at) {
      return stage.operand(aimed_queries(shape, host_keys, at, rows), width);
    };
    const KeyMask mask = chunk > 0 ? KeyMask{chunk, aimed(first / 2), aimed(0)} : KeyMask{};
    backend.attend(shape, mask, aimed(first), keys.slice(0, first + rows),
                   values.slice(0, first + rows), out);
    std::ranges::copy(backend.read(out), std::back_inserter(result));
  }
  return result;
}

void run_rotary(Backend& backend, const AttentionShape& shape,
                std::vector<OperationOutput>& outputs) {
  Staging stage(backend);
  const int64_t pairs = shape.head_dim / 2;
  std::vector<int64_t> positions(kRows);
  for (int64_t row = 0; row < kRows; ++row) positions[row] = row * row * row * 5;  // Up to 2M.
  std::vector<double> unscaled(pairs);
  std::vector<double> scaled(pairs);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    unscaled[pair] = std::pow(1e4, -static_cast<double>(pair) / static_cast<double>(pairs));
    scaled[pair] = unscaled[pair] / 3;
  }
  const Matrix table = stage.matrix(kRows, 2 * pairs, Dtype::f32);
  backend.rotary_table(
      {stage.array(positions), stage.array(scaled), stage.array(unscaled), 64, 1.25F}, table);
  outputs.push_back({"rotary_table", backend.read(table)});

  const int64_t width = shape.heads * shape.head_dim;
  const Matrix x = stage.operand(Inputs()(kRows * width), width);
  backend.rotate(table, {shape.head_dim}, x);
  outputs.push_back({"rotate", backend.read(x)});
  backend.rotate(table, {shape.head_dim, 0, true}, x);
  outputs.push_back({"rotate adjacent", backend.read(x)});
}

void run_dense(Backend& backend, std::vector<OperationOutput>& outputs) {
  Staging stage(backend);
  Inputs random;
  const auto linear = [&](int64_t cols) {
    return Linear{stage.weight(random(cols * kHidden, 0.25F), kHidden),
                  stage.weight(random(cols), cols)};
  };
  std::vector<Token> tokens(kRows);
  for (int64_t row = 0; row < kRows; ++row) {
    tokens[row] = static_cast<Token>((kTiles.vocabulary - kRows / 2 + row) % kVocabulary);
  }
  const Token* ids = stage.array(tokens);
  const Weight table = stage.weight(random(kVocabulary * kHidden), kHidden);
  const Matrix in = stage.operand(random(kRows * kHidden), kHidden);
  const Matrix residual = stage.matrix(kRows, kHidden, Dtype::f32);
  const Matrix narrow = stage.operand(kRows, kHidden);
  const Matrix wide = stage.operand(kRows, kIntermediate);

  backend.embed(table, 1.5F, ids, residual);
  outputs.push_back({"embed", backend.read(residual)});
  const auto vector = [&](int64_t cols) { return stage.weight(random(cols), cols); };
  backend.normalise(residual, {vector(kHidden), {}, 1e-5F}, narrow);
  outputs.push_back({"rms_norm", backend.read(narrow)});
  backend.add_normalised(in, {vector(kHidden / 2), vector(kHidden / 2), 1e-5F, 1, true}, residual);
  outputs.push_back({"layer_norm", backend.read(residual)});
  backend.linear(in, linear(kHidden), narrow);
  outputs.push_back({"linear", backend.read(narrow)});
  backend.add_linear(in, linear(kHidden), residual);
  outputs.push_back({"add_linear", backend.read(residual)});
  const Linear gate = linear(kIntermediate);
  backend.gated_linear(in, {gate, linear(kIntermediate)}, wide);
  outputs.push_back({"gated_linear", backend.read(wide)});
  backend.gated_linear(in, {gate, {}, Activation::gelu}, wide);
  outputs.push_back({"gelu", backend.read(wide)});
  backend.gated_linear(in, {gate, {}, Activation::tanh_gelu}, wide);
  outputs.push_back({"tanh_gelu", backend.read(wide)});
  float* nll = stage.array(std::vector<float>(kRows, NAN));
  backend.cross_entropy(in, {table, 30}, ids, nll, nullptr);
  outputs.push_back({"cross_entropy", stage.read(nll, kRows)});
}

// What only experts, sparse attention and linear attention use.
void run_mixing(Backend& backend, std::vector<OperationOutput>& outputs) {
  constexpr int64_t kDim = 16;
  constexpr int64_t kWidth = kSmallHeads * kDim;
  Staging stage(backend);
  Inputs random;
  const auto floats = [&](int64_t cols, float scale = 1) {
    return stage.matrix(random(kRows * cols, scale), cols, Dtype::f32);
  };
  const Matrix in = stage.operand(random(kRows * kWidth), kWidth);
  const Matrix out = stage.operand(kRows, kWidth);
  const Matrix sums = floats(kWidth);

  std::vector<int32_t> rows(kRows);
  std::iota(rows.rbegin(), rows.rend(), 0);
  const RowList list{stage.array(rows), stage.array(random(kRows))};
  backend.gather_rows(in, list, out);
  outputs.push_back({"gather_rows", backend.read(out)});
  backend.scale(0.5F, sums);
  backend.add_rows(floats(kWidth), list, sums);
  outputs.push_back({"add_rows", backend.read(sums)});
  backend.linear(in, {stage.weight(random(kWidth * kWidth), kWidth), {}, true}, sums);
  backend.multiply(floats(1), Activation::sigmoid, sums);
  backend.copy_columns(kSmallHeads, 5, {in, 1, 0}, {sums, 2, kDim});
  outputs.push_back({"columns", backend.read(sums)});
  backend.convolve(in, {.taps = stage.weight(random(kWidth * 4), 4)}, sums);
  outputs.push_back({"convolve", backend.read(sums)});

  // These scores are exact in fp32, so every backend must choose the very same keys.
  const Matrix chosen = stage.matrix(kRows, round_up(kRows, kBlockRows), Dtype::f32);
  backend.choose_keys({in, floats(kSmallHeads), stage.operand(random(kRows * kDim), kDim), 9},
                      chosen);
  outputs.push_back({"choose_keys", backend.read(chosen)});

  const int64_t state = Recurrence::state_floats(kSmallHeads, kDim, kDim);
  backend.recur(
      {kSmallHeads, 1, floats(kDim), floats(kDim, 0.25F), floats(kWidth), floats(kSmallHeads),
       floats(kSmallHeads), stage.array(std::vector<float>(kSmallHeads, 0.1F)),
       stage.array(std::vector<float>(state)), true},
      sums);
  outputs.push_back({"recur", backend.read(sums)});
}

// kRows rows, in branches of seven. The first block's leave the context at `early`, and the rest
// later.
BranchRows stage_branches(Staging& stage, int64_t early, int64_t late) {
  constexpr int64_t kBranchRows = 7;
  std::vector<BranchRow> rows(kRows);
  for (int64_t row = 0; row < kRows; ++row) {
    const bool is_late = row - row % kBranchRows >= kBlockRows;
    const int64_t at = is_late ? late : early;
    rows[row] = {at, at + row % kBranchRows, is_late ? 1 : 0};
  }
  return stage.branch_rows(std::move(rows));
}

// Most of the context's keys are fused, where the backend can, and the rest are tiled.
std::vector<float> run_branch_attention(Backend& backend, const AttentionShape& shape) {
  constexpr int64_t kContext = kTiles.keys + kBlockRows;
  static_assert(kContext + kRows >= kLength, "queries are aimed at keys up to kLength");
  Staging stage(backend);
  Inputs random;
  const int64_t kv_width = shape.kv_heads * shape.head_dim;
  const int64_t value_width = shape.kv_heads * shape.value_dim();
  const std::vector<float> keys = random((kContext + kRows) * kv_width);
  const Matrix out = stage.operand(kRows, shape.heads * shape.value_dim());
  backend.attend(
      shape, {.branches = stage_branches(stage, kTiles.keys, kContext - 1)},
      stage.operand(aimed_queries(shape, keys, kContext, kRows), shape.heads * shape.head_dim),
      stage.operand(keys, kv_width),
      stage.operand(random((kContext + kRows) * value_width), value_width), out);
  return backend.read(out);
}

// A block of context, and then branches that start from its snapshots.
void run_branch_mixing(Backend& backend, std::vector<OperationOutput>& outputs) {
  constexpr int64_t kDim = 16;
  constexpr int64_t kTaps = 4;
  Staging stage(backend);
  Inputs random;
  const auto floats = [&](int64_t rows) {
    return stage.matrix(random(rows * kDim, 0.25F), kDim, Dtype::f32);
  };
  const int64_t state = Recurrence::state_floats(1, kDim, kDim);
  const auto zeros = [&](int64_t count) { return stage.array(std::vector<float>(count)); };
  const Branching context{.points = stage.array(std::vector<int64_t>{2, kBlockRows}),
                          .end_point = 2,
                          .snapshots = zeros(2 * state)};
  const Branching branches{.rows = stage_branches(stage, 2, kBlockRows),
                           .snapshots = context.snapshots};
  const Matrix out = floats(kRows);
  const Matrix block = out.slice(0, kBlockRows);

  const Weight taps = stage.weight(random(kDim * kTaps), kTaps);
  backend.convolve(floats(kBlockRows), {.taps = taps, .branching = context}, block);
  backend.convolve(floats(kRows), {.taps = taps, .branching = branches}, out);
  outputs.push_back({"convolve branches", backend.read(out)});

  for (const auto& [branching, to] : {std::pair{context, block}, std::pair{branches, out}}) {
    backend.recur({1,
                   1,
                   floats(to.rows),
                   floats(to.rows),
                   floats(to.rows),
                   {},
                   {},
                   stage.array(std::vector{0.1F}),
                   zeros(state),
                   true,
                   branching},
                  to);
  }
  const Matrix copy = floats(kRows);
  backend.copy(out.data, copy.data, out.bytes());
  outputs.push_back({"recur branches", backend.read(copy)});

  const int64_t keys = kBlockRows + kRows;
  const Matrix chosen = stage.matrix(kRows, round_up(keys, kBlockRows), Dtype::f32);
  backend.choose_keys(
      {stage.operand(random(kRows * kDim), kDim), stage.matrix(random(kRows), 1, Dtype::f32),
       stage.operand(random(keys * kDim), kDim), 5, branches.rows},
      chosen);
  outputs.push_back({"choose for branches", backend.read(chosen)});
}

// Branches on a context that spans two key tiles.
void run_attention_gradients(Backend& backend, const AttentionShape& shape,
                             std::vector<OperationOutput>& outputs) {
  constexpr int64_t kContext = kTiles.keys + kBlockRows;
  Staging stage(backend);
  Inputs random;
  const auto operand = [&](int64_t rows, int64_t cols) {
    return stage.operand(random(rows * cols), cols);
  };
  const auto zeros = [&](int64_t cols) {
    return stage.matrix(std::vector<float>(kRows * cols), cols, Dtype::f32);
  };
  const int64_t width = shape.heads * shape.head_dim;
  const int64_t kv_width = shape.kv_heads * shape.head_dim;
  const int64_t value_width = shape.kv_heads * shape.value_dim();
  const KeyMask mask{.branches = stage_branches(stage, kTiles.keys, kContext - 1)};
  const AttentionGradients all{.queries = operand(kRows, width),
                               .keys = operand(kContext + kRows, kv_width),
                               .values = operand(kContext + kRows, value_width),
                               .attended = stage.operand(kRows, shape.heads * shape.value_dim()),
                               .log_sums = zeros(shape.heads),
                               .d_attended = operand(kRows, shape.heads * shape.value_dim()),
                               .d_queries = zeros(width),
                               .d_keys = zeros(kv_width),
                               .d_values = zeros(value_width),
                               .moments = zeros(width),
                               .times = stage.array(random(kContext + kChunkRows))};
  backend.attend(shape, mask, all.queries, all.keys, all.values, all.attended, all.log_sums);
  backend.attend_backward(shape, mask, all);
  outputs.push_back({"query gradients", backend.read(all.d_queries)});
  outputs.push_back({"key gradients", backend.read(all.d_keys)});
  outputs.push_back({"value gradients", backend.read(all.d_values)});
  outputs.push_back({"moments", backend.read(all.moments)});
}

// GPTQ's layout, which has every kind of plane, with integers and with small floats as its codes.
void run_quantised(Backend& backend, std::vector<OperationOutput>& outputs) {
  constexpr int64_t kSide = kQuantisedSide;
  constexpr int64_t kGroups = 4;
  Inputs random;
  std::vector<uint8_t> bytes(kSide * kSide);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(i * i / 7 % 251 & 0xBF);
  const std::vector<float> scales = random(kGroups * kSide);
  std::vector<int32_t> groups(kSide);
  for (int64_t col = 0; col < kSide; ++col) groups[col] = static_cast<int32_t>(col * 7 % kGroups);
  const auto plane = [](const auto& values, Code code = {}, Axis rows = {}, Axis cols = {}) {
    const auto all = std::as_bytes(std::span(values));
    return Plane{all.data(), std::ssize(all), code, rows, cols};
  };
  const Quantisation floats{.codes = plane(bytes, Code::e4m3, {4}, {4 * kSide, 2}),
                            .scales = plane(scales, Code::f32, {1}, {kSide}),
                            .block_cols = kSide / kGroups};
  Quantisation integers = floats;
  integers.codes = plane(bytes, Code::uint4, {8}, {8 * kSide, 3});
  integers.zeros = plane(bytes, Code::uint4, {1}, {kSide});
  integers.groups = plane(groups);

  Staging stage(backend);
  const Matrix in = stage.operand(random(kRows * kSide), kSide);
  const Matrix out = stage.operand(kRows, kSide);
  const auto weight = [&](const Quantisation& stored) {
    return stage.weight({.rows = kSide, .cols = kSide, .quantisation = &stored});
  };
  backend.linear(in, {weight(floats)}, out);
  outputs.push_back({"fp8 weights", backend.read(out)});
  backend.linear(in, {weight(integers), {}, true}, out);
  outputs.push_back({"int4 weights", backend.read(out)});
}

void run_row_gradients(Backend& backend, std::vector<OperationOutput>& outputs) {
  Staging stage(backend);
  Inputs random;
  const auto operand = [&] { return stage.operand(random(kRows * kHidden), kHidden); };
  const auto floats = [&](int64_t cols) {
    return stage.matrix(random(kRows * cols, 4), cols, Dtype::f32);
  };
  const Matrix in = operand();
  const Matrix d_out = operand();
  const Matrix out = operand();
  backend.scale_heads(random(kHidden / 4), out);
  outputs.push_back({"scale_heads", backend.read(out)});
  backend.normalise_backward(in, {stage.weight(random(kHidden), kHidden), {}, 1e-5F, 1, true},
                             d_out, out);
  outputs.push_back({"norm gradients", backend.read(out)});
  const Matrix gates = operand();
  const Matrix ups = operand();
  backend.gate_backward(d_out, Activation::silu, gates, ups);
  outputs.push_back({"gate gradients", backend.read(gates)});
  outputs.push_back({"up gradients", backend.read(ups)});
  const Matrix sums = floats(1);
  backend.row_products(in, d_out, sums);
  backend.add_heads(kSmallHeads, {in, 3, kHidden / kSmallHeads}, sums);
  outputs.push_back({"row sums", backend.read(sums)});
  outputs.push_back({"column sums", backend.column_products(in, d_out)});

  std::vector<Token> targets(kRows);
  std::iota(targets.begin(), targets.end(), kVocabulary - kRows);
  const auto array = [&] { return stage.array(random(kRows)); };
  const Classification all{floats(kVocabulary),
                           floats(kVocabulary),
                           30,
                           stage.array(targets),
                           array(),
                           array(),
                           array(),
                           stage.operand(kRows, kVocabulary),
                           array(),
                           array()};
  backend.classify(all);
  outputs.push_back({"classify", stage.read(all.nll, kRows)});
  outputs.push_back({"divergences", stage.read(all.divergences, kRows)});
  outputs.push_back({"logit gradients", backend.read(all.d_logits)});
}

double largest_error(const std::vector<float>& found, const std::vector<float>& expected) {
  double squares = 0;
  for (const double value : expected) squares += value * value;
  const double rms = std::sqrt(squares / static_cast<double>(expected.size()));
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = std::abs(found.at(i) - expected[i]) / (std::abs(expected[i]) + rms);
    if (std::isnan(error)) return error;
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace

std::vector<OperationOutput> run_operations(Backend& backend, const AttentionShape& shape) {
  backend.reserve({kLength, kChunkRows, kIntermediate, kVocabulary, shape, kSmallHeads, kRows,
                   kQuantisedSide * kQuantisedSide});
  std::vector<OperationOutput> outputs;
  run_dense(backend, outputs);
  run_quantised(backend, outputs);
  run_mixing(backend, outputs);
  run_branch_mixing(backend, outputs);
  run_rotary(backend, shape, outputs);
  run_row_gradients(backend, outputs);
  AttentionShape masked = shape;
  masked.window = 0;
  outputs.push_back({"attend", run_attention(backend, masked)});
  outputs.push_back({"attend branches", run_branch_attention(backend, masked)});
  run_attention_gradients(backend, masked, outputs);
  outputs.push_back(
      {"attend in chunks",
       run_attention(backend, {1, 1, shape.head_dim, 0, shape.scale, 0, shape.own_value_dim},
                     kShortWindow)});
  if (shape.window > 0) {
    masked.window = shape.window < kTiles.keys ? shape.window : kShortWindow;
    outputs.push_back({"attend in a window", run_attention(backend, masked)});
  }
  return outputs;
}

std::vector<Agreement> compare(const std::vector<OperationOutput>& found,
                               const std::vector<OperationOutput>& expected, Dtype dtype) {
  // About six roundings in 16 bits. A wrong index or mask gives errors near one.
  const double tolerance = dtype == Dtype::bf16 ? 2.5e-2 : dtype == Dtype::f16 ? 3e-3 : 1e-4;
  std::vector<Agreement> agreements;
  for (size_t i = 0; i < expected.size(); ++i) {
    agreements.push_back(
        {expected[i].operation, largest_error(found.at(i).values, expected[i].values), tolerance});
  }
  return agreements;
}

}  // namespace ropesearch
