#include "eval/bench/shapes.h"

#include <fmt/ranges.h>

#include <tbb/parallel_for.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <random>

#include "kernels/convert.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

struct Shape {
  const char* name;
  int64_t vocabulary, hidden, intermediate, layers, heads, kv_heads, original_length;
  double base;
  bool tied, qwen;
};

constexpr Shape kShapes[] = {
    {"llama-3-8b", 128256, 4096, 14336, 32, 32, 8, 8192, 5e5, false, false},
    {"llama-3-70b", 128256, 8192, 28672, 80, 64, 8, 8192, 5e5, false, false},
    {"qwen2.5-7b", 152064, 3584, 18944, 28, 28, 4, 32768, 1e6, false, true},
    {"smollm2-135m", 49152, 576, 1536, 30, 9, 3, 8192, 1e5, true, false},
};

constexpr Dtype kStored = Dtype::bf16;
constexpr int64_t kPoolBytes = int64_t{1} << 30;
constexpr int64_t kPieceElements = 1 << 16;
constexpr int64_t kLineBytes = 64;

// The sum of four uniform numbers, which is close to normal and many times cheaper.
void fill_piece(std::byte* to, uint64_t seed) {
  constexpr float kDeviation = 0.02F;
  constexpr float kSumDeviation = 37837.2F;  // 2^16 * sqrt(4 / 12)
  std::mt19937_64 random(seed);
  std::vector<float> values(kPieceElements);
  for (float& value : values) {
    const auto parts = std::bit_cast<std::array<int16_t, 4>>(random());
    value = static_cast<float>(parts[0] + parts[1] + parts[2] + parts[3] + 2) *
            (kDeviation / kSumDeviation);
  }
  convert(values.data(), Dtype::f32, to, kStored, kPieceElements);
}

struct Storage {
  Buffer pool;
  std::vector<float> ones;
};

Weight sized(const std::vector<int64_t>& shape) { return shaped(nullptr, kStored, shape); }

}  // namespace

std::vector<std::string_view> shape_names() {
  std::vector<std::string_view> names;
  for (const Shape& shape : kShapes) names.emplace_back(shape.name);
  return names;
}

Json shape_config(const std::string& name) {
  const auto same = [](unsigned char given, char known) { return std::tolower(given) == known; };
  for (const Shape& shape : kShapes) {
    if (!std::ranges::equal(name, std::string_view(shape.name), same)) continue;
    return {{"model_type", shape.qwen ? "qwen2" : "llama"},
            {"vocab_size", shape.vocabulary},
            {"hidden_size", shape.hidden},
            {"intermediate_size", shape.intermediate},
            {"num_hidden_layers", shape.layers},
            {"num_attention_heads", shape.heads},
            {"num_key_value_heads", shape.kv_heads},
            {"max_position_embeddings", shape.original_length},
            {"rope_theta", shape.base},
            {"tie_word_embeddings", shape.tied}};
  }
  throw InputError("--shape {}: expected one of {}", name, fmt::join(shape_names(), ", "));
}

Model random_model(const ModelConfig& config, uint64_t seed) {
  int64_t total = 0;
  int64_t largest = 0;
  int64_t tensors = 0;
  gather_weights(config, [&](const std::string&, const std::vector<int64_t>& shape) {
    const int64_t bytes = round_up(sized(shape).bytes(), kLineBytes);
    total += bytes;
    largest = std::max(largest, bytes);
    ++tensors;
    return Weight{};
  });

  const int64_t piece_bytes = kPieceElements * size_of(kStored);
  const int64_t wanted = std::min(total, std::max(largest, kPoolBytes)) + tensors * kLineBytes;
  const int64_t pieces = ceil_div(wanted, piece_bytes);
  const auto storage = std::make_shared<Storage>(
      Storage{allocate_host(pieces * piece_bytes), std::vector<float>(config.hidden, 1)});
  std::byte* pool = storage->pool.get();
  const uint64_t first_seed = std::mt19937_64(seed)();
  tbb::parallel_for(int64_t{0}, pieces,
                    [&](int64_t i) { fill_piece(pool + i * piece_bytes, first_seed + i); });

  int64_t next = 0;
  int64_t laps = 0;
  const auto source = [&](const std::string& name, const std::vector<int64_t>& shape) {
    if (name.ends_with("norm.weight")) {
      return Weight{std::as_bytes(std::span(storage->ones)).data(), Dtype::f32, 1, config.hidden};
    }
    Weight weight = sized(shape);
    // Each lap starts a line later, because a backend takes equal addresses for one tensor.
    if (next + weight.bytes() > wanted) next = ++laps * kLineBytes;
    weight.data = pool + next;
    next += round_up(weight.bytes(), kLineBytes);
    return weight;
  };
  return {config, gather_weights(config, source), storage};
}

std::vector<Token> random_tokens(const ModelConfig& config, int64_t length, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<Token> tokens(length);
  for (Token& token : tokens) token = static_cast<Token>(random() % config.vocabulary);
  return tokens;
}

}  // namespace ropesearch
