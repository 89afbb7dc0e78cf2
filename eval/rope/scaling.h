// A RoPE scaling as a value, and the closed forms that make one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace ropesearch {

// A model's rotary embedding before any scaling.
struct Rotary {
  int64_t pairs = 0;
  double base = 0;
  int64_t original_length = 0;

  // Radians a position.
  double frequency(int64_t pair) const;
  // The fractional pair that turns this often in the original length. Later pairs turn less.
  double pair_with_turns(double turns) const;
};

// Dual Chunk Attention. No query is rotated further than `size`, and the last `local` keys before a
// chunk keep their true distances. A size of zero switches it off.
struct DualChunks {
  int64_t size = 0;
  int64_t local = 0;

  // The length of a chunk.
  int64_t span() const { return size - local; }
  bool operator==(const DualChunks&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_size, its_local] = self;
    visit("size", its_size);
    visit("local", its_local);
  }
};

// A gain on each attention head's queries, and one on its output. Each list is [layer][head], over
// all layers; both are empty for a model that is left as it is. They fold into the weights.
struct HeadGains {
  std::vector<float> query;
  std::vector<float> output;

  bool empty() const { return query.empty(); }
  bool operator==(const HeadGains&) const = default;

  static void fields(auto& self, auto&& visit) {
    auto& [its_query, its_output] = self;
    visit("query", its_query);
    visit("output", its_output);
  }
};

// Position n turns pair i by n * frequency(i) / factors[i], or unscaled while n < start_tokens.
// Floats, because that is what engines read: the exported vector is the scored one.
struct Scaling {
  std::vector<float> factors;
  int64_t start_tokens = 0;
  float attention_factor = 1;  // Multiplies cos and sin at every position.
  float softmax_factor = 1;    // Multiplies whole scores, their unrotated part too.
  DualChunks dual_chunks;
  HeadGains gains;

  bool operator==(const Scaling&) const = default;

  // The one list of the fields, for every file, message and hash: see eval/io/serialise.h.
  static void fields(auto& self, auto&& visit) {
    auto& [its_factors, start, attention, softmax, chunks, its_gains] = self;
    visit("factors", its_factors);
    visit("start_tokens", start);
    visit("attention_factor", attention);
    visit("softmax_factor", softmax);
    visit("dual_chunks", chunks);
    visit("gains", its_gains);
  }
};

// A scaling for each length of sequence: dynamic NTK and longrope depend on it.
using ScalingRule = std::function<Scaling(int64_t length)>;

Scaling make_scaling(const Rotary& rotary, const std::function<double(double pair)>& factor,
                     double attention_factor = 1);

// `second` applied on top of `first`, with the start tokens, dual chunks and gains of `second`.
Scaling compose(const Scaling& first, Scaling second);

Scaling no_scaling(const Rotary& rotary);
// A pair that must not turn gets this factor, since no config can hold an infinite one.
inline constexpr float kStillFactor = 1e20F;
// Those before the first that stands still.
int64_t turning_pairs(const Scaling& scaling);
// `scaling`, but for the pairs that stand still under `model`, which do so in it too.
Scaling keeping_still(Scaling scaling, const Scaling& model);

// Position Interpolation (arXiv 2306.15595).
Scaling linear_scaling(const Rotary& rotary, double factor);
Scaling ntk_scaling(const Rotary& rotary, double factor);
Scaling dynamic_ntk_scaling(const Rotary& rotary, double factor, int64_t length);
Scaling base_scaling(const Rotary& rotary, double new_base);
Scaling llama3_scaling(const Rotary& rotary, double factor, double low_turns, double high_turns);

struct YarnOptions {
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor;
};

// arXiv 2309.00071.
Scaling yarn_scaling(const Rotary& rotary, double factor, const YarnOptions& options = {});
double yarn_attention_factor(double factor, double mscale = 1);

// MrRoPE-Pro: over YaRN's band, the log of the factor grows quadratically.
Scaling mrrope_scaling(const Rotary& rotary, double factor);

// TailSpline: over the same band, it rises steeply at first and meets the plateau level.
Scaling tailspline_scaling(const Rotary& rotary, double factor);

// What LongRoPE fixes it at, and what engines assume where a longrope config gives none.
double longrope_attention_factor(double factor, int64_t original_length);

}  // namespace ropesearch
