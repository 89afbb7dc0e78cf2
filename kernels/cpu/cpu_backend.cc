#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/cpu/matrix_units.h"
#include "kernels/cpu/parallel.h"
#include "kernels/error.h"
#include "kernels/scalar.h"

namespace ropesearch {
namespace {

using cpu::for_blocks, cpu::for_tiles, cpu::kGroupRows, cpu::Range, cpu::rows_of, cpu::run_tasks,
    cpu::threads;

// Fixed, so that a softmax's partial sums are the same for any number of threads.
constexpr int64_t kVocabularyTile = 1536;

// Wide tiles reuse the activations best, so outputs are split only to give every thread work.
int64_t output_tile(Matrix out) {
  const int64_t tiles = ceil_div(4 * threads(), ceil_div(out.rows, kGroupRows));
  return round_up(ceil_div(out.cols, tiles), 96);
}

// Turns a block's scores into `choose_keys`' ones and zeros.
void keep_best(int64_t first_query, const BranchRows& branches, int64_t kept, Matrix scores) {
  std::vector<uint64_t> ranks;
  for (int64_t row = 0; row < scores.rows; ++row) {
    const SeenKeys seen = seen_keys(first_query + row, branches.at(row, first_query));
    ranks.clear();
    for (const KeyRange& range : {seen.context, seen.own}) {
      for (int64_t key = range.begin; key < range.end; ++key)
        ranks.push_back(rank_of(cpu::element(scores, row, key), key));
    }
    const auto least = ranks.end() - std::min(kept, std::ssize(ranks));
    std::nth_element(ranks.begin(), least, ranks.end());
    for (int64_t key = 0; key < scores.cols; ++key) {
      float& score = cpu::element(scores, row, key);
      score = seen.has(key) && rank_of(score, key) >= *least ? 1 : 0;
    }
  }
}

// A snapshot is [channel][tokens back - 1].
void snapshot_inputs(Matrix in, const Convolution& convolution, int64_t point) {
  const Branching& branching = convolution.branching;
  const int64_t reach = convolution.taps.cols - 1;
  const int64_t at = branching.points[point];
  for (int64_t back = 1; back <= std::min(reach, at); ++back) {
    const int64_t row = at - back - branching.first_position;
    for (int64_t col = 0; col < in.cols; ++col) {
      branching.snapshots[(point * in.cols + col) * reach + back - 1] =
          row < 0 ? cpu::element(convolution.before, row + kBlockRows, col)
                  : cpu::element(in, row, col);
    }
  }
}

using LaneSums = std::array<float, kBlockRows>;

// Of one column of the block from `row` on.
void add_products(Matrix a, Matrix b, int64_t row, int64_t col, LaneSums& sums) {
  const float* left = &cpu::element(a, row, col);
  const float* right = &cpu::element(b, row, col);
  for (int64_t lane = 0; lane < kBlockRows; ++lane) sums[lane] += left[lane] * right[lane];
}

class MappedWeights : public WeightStore {
 public:
  explicit MappedWeights(WeightGroups weights) : weights_(std::move(weights)) {}
  std::span<const Weight> shared() const override { return weights_.shared; }
  std::span<const Weight> layer(int64_t index) override { return weights_.layers.at(index); }

 private:
  WeightGroups weights_;
};

class CpuBackend : public Backend {
 public:
  CpuBackend(Dtype dtype, const cpu::ProductTasks& products, std::string path)
      : dtype_(dtype), tasks_(cpu::tasks()), products_(products), path_(std::move(path)) {}

  std::string name() const override { return "cpu"; }
  Dtype dtype() const override { return dtype_; }
  Dtype operand_dtype() const override { return Dtype::f32; }
  std::string attention_path() const override { return path_; }

  int64_t free_bytes() const override { return free_host_bytes(); }
  int64_t preferred_chunk_rows() const override { return 4 * kGroupRows * threads(); }
  // Weights are pages of the file cache, and a task's scratch fits in a core's own cache.
  int64_t weight_bytes(const WeightGroups&, int64_t) const override { return 0; }
  int64_t scratch_bytes(const PassShape&) const override { return 0; }
  Buffer allocate(int64_t bytes) override { return allocate_host(bytes); }
  Buffer allocate_pinned(int64_t bytes) override { return allocate_host(bytes); }
  std::unique_ptr<WeightStore> load(const WeightGroups& weights, int64_t) override {
    return std::make_unique<MappedWeights>(weights);
  }
  void reserve(const PassShape&) override {}

  void upload(std::span<const std::byte> from, std::byte* to) override {
    std::ranges::copy(from, to);
  }
  void download(const std::byte* from, std::span<std::byte> to) override {
    std::copy_n(from, to.size(), to.begin());
  }
  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    constexpr int64_t kPiece = 1 << 18;
    run_tasks(ceil_div(bytes, kPiece), [&](int64_t index) {
      const int64_t first = index * kPiece;
      std::copy_n(from + first, std::min(kPiece, bytes - first), to + first);
    });
  }
  void write(std::span<const float> from, Matrix to) override {
    for (int64_t i = 0; i < to.rows * to.cols; ++i) {
      cpu::element(to, i / to.cols, i % to.cols) = from[i];
    }
  }
  std::vector<float> read(Matrix from) override {
    std::vector<float> values(from.rows * from.cols);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      values[i] = cpu::element(from, i / from.cols, i % from.cols);
    }
    return values;
  }

  void embed(const Weight& table, float scale, const Token* tokens, Matrix residual) override {
    for_blocks(residual, [&](int64_t row) {
      tasks_.embed(table, scale, tokens + row, rows_of(residual, row, kBlockRows));
    });
  }

  void rotary_table(const RotaryAngles& angles, Matrix table) override {
    for_blocks(table, [&](int64_t row) {
      RotaryAngles part = angles;
      part.positions += row;
      tasks_.rotary_table(part, rows_of(table, row, kBlockRows));
    });
  }

  void normalise(Matrix in, const Norm& norm, Matrix out) override {
    if (!norm.gain.empty()) return normalise(in, norm, false, out);
    std::memmove(out.data, in.data, in.bytes());
  }

  void add_normalised(Matrix in, const Norm& norm, Matrix residual) override {
    normalise(in, norm, true, residual);
  }

  void rotate(Matrix table, const HeadPairs& pairs, Matrix x) override {
    for_blocks(x, [&](int64_t row) {
      tasks_.rotate(rows_of(table, row, kBlockRows), pairs, rows_of(x, row, kBlockRows));
    });
  }

  void linear(Matrix in, const Linear& linear, Matrix out) override {
    this->linear(in, linear, false, out);
  }

  void add_linear(Matrix in, const Linear& linear, Matrix residual) override {
    this->linear(in, linear, true, residual);
  }

  void gated_linear(Matrix in, const GatedLinear& layer, Matrix out) override {
    for_tiles(out.rows, out.cols, output_tile(out), [&](int64_t row, Range outputs) {
      products_.gated_linear(rows_of(in, row, kGroupRows), layer, outputs,
                             rows_of(out, row, kGroupRows));
    });
  }

  void attend(const AttentionShape& shape, const KeyMask& mask, Matrix queries, Matrix keys,
              Matrix values, Matrix out, Matrix log_sums) override {
    cpu::attend(products_, shape, mask, queries, keys, values, out, log_sums);
  }

  void cross_entropy(Matrix in, const Head& head, const Token* targets, float* nll,
                     float* choices) override {
    const int64_t blocks = in.blocks();
    std::vector<cpu::PartialSoftmax> partials(ceil_div(head.weight.rows, kVocabularyTile) * blocks);
    for_tiles(in.rows, head.weight.rows, kVocabularyTile, [&](int64_t row, Range outputs) {
      products_.softmax(rows_of(in, row, kGroupRows), head, outputs, targets + row, nll + row,
                        &partials[outputs.begin / kVocabularyTile * blocks + row / kBlockRows]);
    });
    for_blocks(in, [&](int64_t first) {
      for (int64_t lane = 0; lane < std::min(kBlockRows, in.rows - first); ++lane) {
        double max = -HUGE_VAL;
        double sum = 0;
        for (int64_t i = first / kBlockRows; i < std::ssize(partials); i += blocks) {
          if (choices != nullptr && partials[i].max[lane] > max)
            choices[first + lane] = partials[i].choice[lane];
          const double raised = std::max<double>(max, partials[i].max[lane]);
          sum = sum * std::exp(max - raised) +
                partials[i].sum[lane] * std::exp(partials[i].max[lane] - raised);
          max = raised;
        }
        nll[first + lane] = static_cast<float>(max - nll[first + lane] + std::log(sum));
      }
    });
  }

  void scale(float factor, Matrix x) override {
    for_blocks(x, [&](int64_t row) {
      for (float& value : std::span(&cpu::element(x, row, 0), x.cols * kBlockRows)) {
        value = factor == 0 ? 0 : value * factor;
      }
    });
  }

  void scale_heads(std::span<const float> gains, Matrix x) override {
    const int64_t width = x.cols / std::ssize(gains);
    for_blocks(x, [&](int64_t row) {
      float* column = &cpu::element(x, row, 0);
      for (int64_t col = 0; col < x.cols; ++col, column += kBlockRows) {
        const float gain = gains[col / width];
        for (int64_t lane = 0; lane < kBlockRows; ++lane) column[lane] *= gain;
      }
    });
  }

  void multiply(Matrix by, Activation activation, Matrix x) override {
    for_blocks(x, [&](int64_t row) {
      tasks_.multiply(rows_of(by, row, kBlockRows), activation, rows_of(x, row, kBlockRows));
    });
  }

  void copy_columns(int64_t heads, int64_t width, const HeadColumns& from,
                    const HeadColumns& to) override {
    for_blocks(to.matrix, [&](int64_t row) {
      for (int64_t head = 0; head < heads; ++head) {
        std::copy_n(&cpu::element(from.matrix, row, from.first + head * from.stride),
                    width * kBlockRows, &cpu::element(to.matrix, row, to.first + head * to.stride));
      }
    });
  }

  void convolve(Matrix in, const Convolution& convolution, Matrix out) override {
    for_blocks(in, [&](int64_t row) {
      Convolution part = convolution;
      if (row > 0) part.before = in.slice(row - kBlockRows, kBlockRows);
      part.branching.rows = part.branching.rows.from(row);
      tasks_.convolve(rows_of(in, row, kBlockRows), part, rows_of(out, row, kBlockRows));
    });
    const Branching& branching = convolution.branching;
    run_tasks(branching.end_point - branching.first_point, [&](int64_t index) {
      snapshot_inputs(in, convolution, branching.first_point + index);
    });
  }

  void gather_rows(Matrix in, const RowList& list, Matrix out) override {
    for_blocks(out, [&](int64_t first) {
      for (int64_t row = first; row < first + kBlockRows; ++row) {
        const int64_t entry = std::min(row, out.rows - 1);
        const float weight = list.weights == nullptr ? 1 : list.weights[entry];
        const float* from = &cpu::element(in, list.rows[entry], 0);
        float* to = &cpu::element(out, row, 0);
        for (int64_t i = 0; i < in.cols * kBlockRows; i += kBlockRows) to[i] = weight * from[i];
      }
    });
  }

  void add_rows(Matrix in, const RowList& list, Matrix residual) override {
    for_blocks(in, [&](int64_t first) {
      for (int64_t row = first; row < std::min(first + kBlockRows, in.rows); ++row) {
        const float weight = list.weights == nullptr ? 1 : list.weights[row];
        const float* from = &cpu::element(in, row, 0);
        float* to = &cpu::element(residual, list.rows[row], 0);
        for (int64_t i = 0; i < in.cols * kBlockRows; i += kBlockRows) to[i] += weight * from[i];
      }
    });
  }

  void choose_keys(const KeyIndex& index, Matrix chosen) override {
    for_blocks(chosen, [&](int64_t row) {
      const Matrix scores = rows_of(chosen, row, kBlockRows);
      const int64_t first_query = index.keys.rows - chosen.rows + row;
      products_.score_keys(
          {index.queries.slice(row, scores.rows), index.weights.slice(row, scores.rows),
           index.keys.slice(0, first_query + scores.rows)},
          scores);
      keep_best(first_query, index.branches.from(row), index.kept, scores);
    });
  }

  void recur(const Recurrence& recurrence, Matrix out) override {
    run_tasks(recurrence.heads, [&](int64_t head) { tasks_.recur(recurrence, head, out); });
  }

  void classify(const Classification& classification) override {
    for_blocks(classification.logits, [&](int64_t row) { tasks_.classify(classification, row); });
  }

  void attend_backward(const AttentionShape& shape, const KeyMask& mask,
                       const AttentionGradients& all) override {
    // Early keys are seen most and late queries see most, so those go first.
    const int64_t key_tasks = all.d_keys.blocks() * shape.kv_heads;
    const int64_t blocks = all.queries.blocks();
    run_tasks(key_tasks + blocks * shape.heads, [&](int64_t index) {
      if (index < key_tasks) {
        return products_.key_gradients(shape, mask, all, index % shape.kv_heads,
                                       index / shape.kv_heads * kBlockRows);
      }
      index -= key_tasks;
      products_.query_gradients(shape, mask, all, index / blocks,
                                (blocks - 1 - index % blocks) * kBlockRows);
    });
  }

  void normalise_backward(Matrix in, const Norm& norm, Matrix d_out, Matrix d_in) override {
    for_blocks(in, [&](int64_t row) {
      tasks_.normalise_backward(rows_of(in, row, kBlockRows), norm, rows_of(d_out, row, kBlockRows),
                                rows_of(d_in, row, kBlockRows));
    });
  }

  void gate_backward(Matrix d_out, Activation activation, Matrix gates, Matrix ups) override {
    for_blocks(gates, [&](int64_t row) {
      tasks_.gate_backward(rows_of(d_out, row, kBlockRows), activation,
                           rows_of(gates, row, kBlockRows), ups.slice(row, kBlockRows));
    });
  }

  void add_heads(int64_t heads, const HeadColumns& from, Matrix out) override {
    for_blocks(out, [&](int64_t row) {
      float* to = &cpu::element(out, row, 0);
      for (int64_t head = 0; head < heads; ++head) {
        const float* run = &cpu::element(from.matrix, row, from.first + head * from.stride);
        for (int64_t i = 0; i < out.cols * kBlockRows; ++i) to[i] += run[i];
      }
    });
  }

  void row_products(Matrix a, Matrix b, Matrix sums) override {
    for_blocks(a, [&](int64_t row) {
      LaneSums lanes{};
      for (int64_t col = 0; col < a.cols; ++col) add_products(a, b, row, col, lanes);
      std::ranges::copy(lanes, &cpu::element(sums, row, 0));
    });
  }

  std::vector<float> column_products(Matrix a, Matrix b) override {
    std::vector<float> sums(a.cols);
    const int64_t whole = a.rows / kBlockRows * kBlockRows;
    run_tasks(ceil_div(a.cols, kBlockRows), [&](int64_t index) {
      for (int64_t col = index * kBlockRows; col < std::min((index + 1) * kBlockRows, a.cols);
           ++col) {
        LaneSums lanes{};
        for (int64_t row = 0; row < whole; row += kBlockRows) add_products(a, b, row, col, lanes);
        for (int64_t row = whole; row < a.rows; ++row)
          lanes[row - whole] += cpu::element(a, row, col) * cpu::element(b, row, col);
        sums[col] = static_cast<float>(std::accumulate(lanes.begin(), lanes.end(), 0.0));
      }
    });
    return sums;
  }

 private:
  void normalise(Matrix in, const Norm& norm, bool add, Matrix out) const {
    for_blocks(out, [&](int64_t row) {
      tasks_.normalise(rows_of(in, row, kBlockRows), norm, add, rows_of(out, row, kBlockRows));
    });
  }

  void linear(Matrix in, const Linear& linear, bool add, Matrix out) const {
    for_tiles(out.rows, out.cols, output_tile(out), [&](int64_t row, Range outputs) {
      products_.linear(rows_of(in, row, kGroupRows), linear, outputs, add,
                       rows_of(out, row, kGroupRows));
    });
  }

  Dtype dtype_;
  const cpu::Tasks& tasks_;
  const cpu::ProductTasks& products_;
  std::string path_;
};

}  // namespace

bool cpu_has_bf16() {
#ifdef __x86_64__
  return cpu::tasks().bf16.linear != nullptr && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

std::unique_ptr<Backend> make_cpu_backend(Dtype dtype) {
  if (dtype == Dtype::f16) throw InputError("--dtype fp16 needs a GPU; on the CPU, use fp32");
  if (dtype == Dtype::bf16 && !cpu_has_bf16()) {
    throw InputError("--dtype bf16 needs a CPU with AVX512_BF16, which this one lacks; use fp32");
  }
  const cpu::Tasks& tasks = cpu::tasks();
  if (dtype == Dtype::f32) return make_cpu_backend(dtype, tasks.f32, "tiled");
  // Its sums round in another order, so the name keeps its scores apart from the vector unit's.
  if (cpu::may_use_amx() && cpu::products_agree(tasks.amx, tasks.bf16))
    return make_cpu_backend(dtype, tasks.amx, "AMX");
  return make_cpu_backend(dtype, tasks.bf16, "tiled");
}

std::unique_ptr<Backend> make_cpu_backend(Dtype dtype, const cpu::ProductTasks& products,
                                          std::string attention_path) {
  return std::make_unique<CpuBackend>(dtype, products, std::move(attention_path));
}

}  // namespace ropesearch
