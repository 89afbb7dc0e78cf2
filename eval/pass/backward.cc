// The backward pass: from the gradient of the branches' last rows to that of the scaling.
#include <algorithm>
#include <cmath>

#include "eval/pass/forward.h"

namespace ropesearch {
namespace {

// In positions. With it, a distance times a score's gradient stays within the range of fp16.
constexpr double kTimeUnit = 1024;

std::vector<float> times_of(const PackedRows& rows, const Scaling& scaling) {
  std::vector<float> times;
  for (const int64_t position : rows.positions()) {
    // No factor turns a start token.
    const bool scaled = position >= scaling.start_tokens;
    times.push_back(scaled ? static_cast<float>(static_cast<double>(position) / kTimeUnit) : 0);
  }
  times.resize(round_up(rows.size(), kBlockRows));
  return times;
}

void fill_turns(Backend& device, const PackedRows& rows, const PassRotary& rotary,
                const BackwardTurns& turns) {
  upload(device, times_of(rows, rotary.scaling), turns.times);
  for (const auto& [from, to] :
       {std::pair(rotary.table, turns.back), std::pair(rotary.local_table, turns.local_back)}) {
    if (to.cols == 0) continue;
    const Matrix back = to.slice(0, rows.branches);
    device.copy_columns(1, to.cols, {from.slice(rows.context, rows.branches)}, {back});
    device.scale_heads(std::array{1.0F, -1.0F}, back);
  }
  const int64_t width = turns.quarter.cols;
  std::vector<float> quarter(rows.branches * width);
  for (int64_t i = 0; i < std::ssize(quarter); ++i) quarter[i] = i % width < width / 2 ? 0 : 1;
  device.write(quarter, turns.quarter.slice(0, rows.branches));
}

Gradient gradient_of(const ScalingSums& sums, const ModelConfig& config, const Scaling& scaling,
                     double scale) {
  const auto unscaled = [&](double sum) { return static_cast<float>(sum / scale); };
  Gradient gradient{.attention_factor = unscaled(sums.attention_factor)};
  for (int64_t pair = 0; pair < config.rope.rotary.pairs; ++pair) {
    const double frequency = config.frequency(pair) / scaling.factors[pair];
    gradient.factors.push_back(unscaled(-sums.frequencies[pair] * kTimeUnit * frequency));
  }
  std::ranges::transform(sums.query_gains, std::back_inserter(gradient.gains.query), unscaled);
  std::ranges::transform(sums.output_gains, std::back_inserter(gradient.gains.output), unscaled);
  return gradient;
}

// fp16 has little range, so there the objective is scaled to keep small gradients from vanishing.
// Each of these is tried until nothing overflows.
std::vector<float> objective_scales(const PassInput& input, Dtype dtype) {
  float largest = 0;
  for (const Branch& branch : input.branches) {
    largest = std::max({largest, std::abs(branch.loss_weight), std::abs(branch.divergence_weight)});
  }
  if (dtype != Dtype::f16 || largest == 0) return {1};
  return {0x1p6F / largest, 1 / largest, 0x1p-6F / largest};
}

bool is_finite(const Gradient& gradient) {
  const auto all = [](const std::vector<float>& values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  };
  return all(gradient.factors) && all(gradient.gains.query) && all(gradient.gains.output);
}

}  // namespace

std::pair<RowScores, Gradient> Evaluator::differentiate(const PassRequest& request,
                                                        const PackedRows& rows,
                                                        const Answers& answers,
                                                        const KeptContext* kept) {
  std::pair<RowScores, Gradient> found;
  for (const float scale : objective_scales(request.input, backend_->dtype())) {
    found.first = answers.score(work_.gradient.d_residual.slice(0, rows.branches), scale);
    found.second = backward(rows, request.scaling, kept, scale);
    if (is_finite(found.second)) break;
    // Going back has overwritten the keys that the last layers borrow.
    if (config_.layers_with_keys() < config_.layers)
      run_rows(rows, request.input.context, request.scaling, true);
  }
  return found;
}

Gradient Evaluator::backward(const PackedRows& rows, const Scaling& scaling,
                             const KeptContext* kept, double scale) {
  const GradientMemory& memory = work_.gradient;
  const PassRotary rotary = make_rotary(rows, scaling);
  const PassRows places = places_of(rows, ContextUse::recall);
  fill_turns(*backend_, rows, rotary, memory.turns);
  const std::vector<double> gains(config_.layers * config_.attention.heads);
  ScalingSums sums{std::vector<double>(config_.rope.rotary.pairs), 0, gains, gains};

  for (int64_t index = config_.layers; index-- > 0;) {
    const LayerStep layer = layer_step(index, rotary, places);
    if (kept != nullptr) recall(layer, *kept);
    BackwardStep step{layer, memory.d_result.slice(0, rows.branches), memory.turns, sums};
    step.first = rows.context;
    step.in = work_.normed.slice(0, rows.branches);
    step.out = memory.d_normed.slice(0, rows.branches);
    step.tape = &memory.tapes[index];
    backward_layer(step);
  }
  return gradient_of(sums, config_, scaling, scale);
}

void Evaluator::backward_layer(const BackwardStep& step) {
  Backend& device = *backend_;
  const NormPlaces places = config_.family.norms;
  const Matrix d_residual = step.like_in(work_.gradient.d_residual);
  apply_layer_gain(step, d_residual);
  for (const LayerPart part : {kOwnEmbedding, kFeedForward, kMixer}) {
    if (part == kOwnEmbedding && config_.layer_embedding == 0) continue;
    const PartOfLayer which = part_of(step, part);
    const Matrix input = step.like_in(step.tape->inputs[config_.parallel_residual ? kMixer : part]);
    // Under a parallel residual both parts' results have the same gradient.
    if (places == NormPlaces::after || places == NormPlaces::both) {
      device.normalise_backward(step.like_in(step.tape->results[part]), which.after, d_residual,
                                step.d_result);
    } else if (part == kFeedForward || !config_.parallel_residual) {
      device.copy_columns(1, d_residual.cols, {d_residual}, {step.d_result});
    }
    device.scale(0, step.out);
    if (which.gains.branch != 1) device.scale(which.gains.branch, step.d_result);
    if (places == NormPlaces::in_stream) {
      device.scale(which.gains.input, d_residual);
      device.add_heads(1, {d_residual}, step.out);
      device.scale(0, d_residual);
    }
    device.normalise(input, which.before, step.in);
    which.sublayer.backward(step);
    if (!which.before.gain.empty())
      device.normalise_backward(input, which.before, step.out, step.out);
    device.add_heads(1, {step.out}, d_residual);
  }
}

}  // namespace ropesearch
