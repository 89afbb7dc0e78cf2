// Whole passes on the CUDA backend: its losses, its memory and the order of its calls.
#include <future>
#include <nlohmann/json.hpp>

#include "eval/bench/bench.h"
#include "eval/bench/shapes.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/kernels/targets.h"
#include "tests/support/fixtures.h"
#include "tests/support/passes.h"

namespace ropesearch {
namespace {

using testing::MatchesRegex;

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kTwoMillion = int64_t{1} << 21;
constexpr int64_t kLength = 203;

ModelConfig named_config(const std::string& name) { return parse_config(shape_config(name), name); }

// Weights large enough for attention to be sharp, and for every layer to move the losses.
Model small_model(int64_t window = 0, int64_t hidden = 44) {
  ModelConfig config = parse_config({{"model_type", "llama"},
                                     {"vocab_size", 211},
                                     {"hidden_size", hidden},
                                     {"intermediate_size", 75},
                                     {"num_hidden_layers", 5},
                                     {"num_attention_heads", 6},
                                     {"num_key_value_heads", 2},
                                     {"head_dim", 24},
                                     {"max_position_embeddings", 64},
                                     {"attention_bias", true},
                                     {"mlp_bias", true}},
                                    "small");
  config.attention.window = window;
  for (LayerKind& kind : config.kinds) kind.slides = window > 0;
  std::mt19937 random(3);
  const auto tables = std::make_shared<std::deque<reference::Table>>();
  const auto source = [&](const std::string&, const std::vector<int64_t>& shape) {
    const bool vector = shape.size() == 1;
    const float scale =
        vector ? 1 : std::exp2(std::round(1.25F - std::log2(static_cast<float>(shape[1])) / 2));
    const reference::Table& table = tables->emplace_back(
        reference::random_table(random, vector ? 1 : shape[0], shape.back(), scale));
    return Weight{std::as_bytes(std::span(table.values)).data(), Dtype::f32, table.rows,
                  table.cols};
  };
  return {config, gather_weights(config, source), tables};
}

// Its tensors fault if they are read.
Model unreadable_model(const std::string& name) {
  const ModelConfig config = named_config(name);
  const auto spaces = std::make_shared<std::vector<Buffer>>();
  const auto source = [&](const std::string&, const std::vector<int64_t>& shape) {
    const Buffer& space = spaces->emplace_back(cuda::reserve_address_space(1, true));
    return Weight{space.get(), Dtype::bf16, shape.size() == 1 ? 1 : shape[0], shape.back()};
  };
  return {config, gather_weights(config, source), spaces};
}

// Chunks of two blocks, whatever the device prefers, with `streamed` layers left on the host.
MemoryPlan small_plan(const Model& model, const Backend& backend, int64_t streamed = 0) {
  MemoryPlan plan = plan_memory(model, backend, {kLength, 400, 12, 2}, kGiB);
  plan.shape.chunk_rows = 2 * kBlockRows;
  plan.resident_layers -= streamed;
  return plan;
}

class Pass : public TargetTest {
 protected:
  // Five layers of roundings.
  double pass_tolerance() const { return 2 * tolerance(); }

  Evaluator evaluator(const Model& model, int64_t streamed = 0) {
    return {model, make_backend(), small_plan(model, *backend_, streamed)};
  }
  std::vector<float> fresh_losses(std::span<const Token> tokens) {
    Evaluator fresh = evaluator(model_);
    return token_losses(fresh, tokens, scaling_);
  }

  const Model model_ = small_model();
  const std::vector<Token> tokens_ = ropesearch::random_tokens(model_.config, kLength, 1);
  const Scaling scaling_ = no_scaling(model_.config.rope.rotary);
};

// The CPU backend's pass is itself checked against transformers, in tests/oracle.
TEST_P(Pass, AgreesWithTheCpu) {
  EXPECT_TRUE(all_close(fresh_losses(tokens_), cpu_losses(model_, tokens_), pass_tolerance()));
}

TEST_P(Pass, AgreesWithTheCpuOnTheLastTokensUnderAWindow) {
  const Model model = small_model(37);
  const std::vector<float> all = cpu_losses(model, tokens_);
  Evaluator fresh = evaluator(model);
  EXPECT_TRUE(all_close(last_losses(fresh, tokens_, scaling_, 7), {all.end() - 7, all.end()},
                        pass_tolerance()));
}

TEST_P(Pass, DoesNotDependOnThePassBefore) {
  const std::span<const Token> shorter = std::span(tokens_).last(150);
  Evaluator used = evaluator(model_);
  token_losses(used, tokens_, linear_scaling(model_.config.rope.rotary, 4));
  EXPECT_EQ(token_losses(used, shorter, scaling_), fresh_losses(shorter));
}

TEST_P(Pass, GivesTheSameLossesHoweverManyLayersAreStreamed) {
  const std::span<const Token> tokens = std::span(tokens_).first(40);
  const std::vector<float> expected = fresh_losses(tokens);
  for (int64_t streamed = 1; streamed <= model_.config.layers; ++streamed) {
    Evaluator streaming = evaluator(model_, streamed);
    EXPECT_EQ(token_losses(streaming, tokens, scaling_), expected) << streamed;
    EXPECT_EQ(token_losses(streaming, tokens, scaling_), expected) << streamed << ", second pass";
  }
}

// Threads convert it in parts of 4 MiB.
TEST_P(Pass, ALargeStreamedWeightArrivesWhole) {
  const Table table = random(2100, 1024);
  const Weight host{std::as_bytes(std::span(table.values)).data(), Dtype::f32, table.rows,
                    table.cols};
  const auto store = backend_->load({{}, {{host}}}, 0);
  const std::vector<Token> tokens = {0, 1023, 1024, 2047, 2048, 2099};
  const Matrix out = stage_->matrix(std::ssize(tokens), table.cols, Dtype::f32);
  backend_->embed(store->layer(0)[0], 1, stage_->array(tokens), out);
  EXPECT_TRUE(holds(out, reference::embed(table, tokens), 0));
}

TEST_P(Pass, BranchesAgreeWithTheCpuAlsoOnAKeptContextUnderAnotherScaling) {
  const Scaling other = yarn_scaling(model_.config.rope.rotary, 4);
  const PassInput input = with_branches(tokens_, 10, random_);
  for (const Model& model : {model_, small_model(150)}) {
    Evaluator cpu(model, make_cpu_backend(), small_plan(model, *make_cpu_backend()));
    Evaluator found = evaluator(model, 2);
    for (const PassRequest& request :
         {PassRequest{scaling_, input}, PassRequest{other, kept_under(input, scaling_)}}) {
      EXPECT_TRUE(all_close(branch_losses(found.run(request)), branch_losses(cpu.run(request)),
                            pass_tolerance()));
    }
  }
}

TEST_P(Pass, AContextInHostMemoryGivesTheSameBits) {
  const std::vector<Token> tokens(tokens_.begin(), tokens_.begin() + 70);
  const PassInput input = with_branches(tokens, 3, random_);
  MemoryPlan plan = small_plan(model_, *backend_);
  plan.resident_contexts = 0;
  EXPECT_EQ(
      Evaluator(model_, make_backend(), plan).run({scaling_, kept_under(input, scaling_)}).branches,
      evaluator(model_).run({scaling_, input}).branches);
}

TEST_P(Pass, AGradientIsTheSameWithStreamedLayersAndContextsInHostMemory) {
  const std::vector<Token> tokens(tokens_.begin(), tokens_.begin() + 40);
  const PassRequest request{
      yarn_scaling(model_.config.rope.rotary, 4),
      with_gradient(kept_under({.context = {tokens}, .branches = {{40, {1, 2, 3, 4}}}}, scaling_),
                    linear_scaling(model_.config.rope.rotary, 2))};
  PassLimits limits;
  limits.cover(request.input);
  MemoryPlan plan = plan_memory(model_, *backend_, limits, kGiB);
  const Gradient expected = Evaluator(model_, make_backend(), plan).run(request).gradient;
  const auto cpu = make_cpu_backend();
  Evaluator on_cpu(model_, make_cpu_backend(), plan_memory(model_, *cpu, limits, kGiB));
  EXPECT_TRUE(all_close(expected.gains.output, on_cpu.run(request).gradient.gains.output,
                        4 * pass_tolerance()));
  plan.resident_contexts = 0;
  for (const int64_t resident : {3, 0}) {
    plan.resident_layers = resident;
    Evaluator streaming(model_, make_backend(), plan);
    EXPECT_EQ(streaming.run(request).gradient, expected) << resident;
    EXPECT_EQ(streaming.run(request).gradient, expected) << resident << ", second pass";
  }
}

// Each has its own queues and libraries' handles, as on two cards.
TEST_P(Pass, TwoWorkersOnOneCardGiveTheBitsOfOne) {
  const std::vector<Token> tokens(tokens_.begin(), tokens_.begin() + 40);
  const PassRequest request{
      scaling_,
      with_gradient(kept_under({.context = {tokens}, .branches = {{40, {1, 2, 3}}}}, scaling_),
                    linear_scaling(model_.config.rope.rotary, 2))};
  PassLimits limits;
  limits.cover(request.input);
  const MemoryPlan plan = plan_memory(model_, *backend_, limits, kGiB);
  const auto on_its_own = [&] {
    const Target& target = GetParam();
    const auto device = target.kind == Target::gpu ? cuda::find_gpus().open(0)
                                                   : std::make_shared<cuda::HostDevice>();
    auto backend = cuda::make_backend(device, {target.dtype, target.fused, kSmallTiles});
    return Evaluator(model_, std::move(backend), plan).run(request).gradient;
  };
  auto beside = std::async(std::launch::async, on_its_own);
  const Gradient found = Evaluator(model_, make_backend(), plan).run(request).gradient;
  EXPECT_FALSE(found.factors.empty());
  EXPECT_EQ(beside.get(), found);
}

INSTANTIATE_TEST_SUITE_P(, Pass, testing::ValuesIn(cuda_targets()), target_name);

class LongPass : public TargetTest {};

// Under a window, rotary attention depends only on distances within the last tokens.
TEST_P(LongPass, EndsAsItsLastTokensDoAlone) {
  if (backend_->free_bytes() < 20 * kGiB) GTEST_SKIP() << "this needs 20 GiB";
  const Model model = small_model(37, 1032);
  const std::vector<Token> tokens = ropesearch::random_tokens(model.config, kTwoMillion + 70, 1);
  const std::vector<float> alone = cpu_losses(model, std::span(tokens).last(400));
  const int64_t length = std::ssize(tokens);
  auto backend = make_backend({});
  const MemoryPlan plan = plan_memory(model, *backend, {length}, 20 * kGiB);
  Evaluator evaluator(model, std::move(backend), plan);
  EXPECT_TRUE(all_close(last_losses(evaluator, tokens, no_scaling(model.config.rope.rotary), 100),
                        {alone.end() - 100, alone.end()}, 2 * tolerance()));
}

INSTANTIATE_TEST_SUITE_P(, LongPass, testing::ValuesIn(gpu_targets()), target_name);

class Planner : public testing::Test {
 protected:
  Planner() { device_->multiprocessor_count = 132; }  // An H100's.

  std::unique_ptr<Backend> backend(bool fused = true) const {
    return cuda::make_backend(device_, {.fused = fused});
  }

  std::shared_ptr<cuda::HostDevice> device_ = std::make_shared<cuda::HostDevice>();
};

TEST_F(Planner, PredictsExactlyWhatIsAllocatedUnderEveryLimit) {
  const Model model = small_model();
  for (const bool fused : {true, false}) {
    int64_t limit = kGiB;
    MemoryPlan plan;
    do {
      plan = plan_memory(model, *backend(fused), {kLength}, limit);
      const Evaluator evaluator(model, backend(fused), plan);
      EXPECT_EQ(device_->allocated_bytes(), plan.total_bytes());
      ASSERT_LE(plan.total_bytes(), limit);
      limit = plan.total_bytes() - 1;
    } while (plan.shape.chunk_rows > kBlockRows || plan.resident_layers > 0);
    EXPECT_THAT([&] { plan_memory(model, *backend(fused), {kLength}, limit); },
                Refuses("203 tokens need at least"));
  }
  EXPECT_EQ(device_->allocated_bytes(), 0);
}

TEST_F(Planner, Fits8BAtTwoMillionTokensIn75GiBWithoutStreaming) {
  const Model model = unreadable_model("llama-3-8b");
  device_->skip_uploads = true;
  for (const bool fused : {true, false}) {
    const MemoryPlan plan =
        plan_memory(model, *backend(fused), {kTwoMillion}, device_->free_bytes());
    const Evaluator evaluator(model, backend(fused), plan);
    EXPECT_EQ(plan.weight_bytes, 2 * 8'030'261'248);  // The published count of parameters.
    EXPECT_EQ(device_->allocated_bytes(), plan.total_bytes());
    EXPECT_LT(plan.total_bytes(), 75 * kGiB);
    EXPECT_GT(plan.activation_bytes, (32 + 8) * kGiB);  // The residual, keys and values.
  }
}

TEST_F(Planner, KeepsThreeContextsOf8BAt128KOnTheDeviceAndMovesTheRestToTheHost) {
  const Model model = unreadable_model("llama-3-8b");
  const PassLimits limits{131072, 512, 8, 5};
  const MemoryPlan plan = plan_memory(model, *backend(), limits, 78 * kGiB, 32 * kGiB);
  EXPECT_EQ(plan.kept_bytes, 16 * kGiB);  // Keys and values of 32 layers, 8 heads of 128, 2 bytes.
  EXPECT_EQ(plan.resident_contexts, 3);
  EXPECT_EQ(plan.resident_layers, 32);

  // With room for one on the host, layers make way for a fourth.
  const MemoryPlan tight = plan_memory(model, *backend(), limits, 78 * kGiB, 31 * kGiB);
  EXPECT_EQ(tight.resident_contexts, 4);
  EXPECT_LT(tight.resident_layers, 32);
  EXPECT_THAT([&] { plan_memory(model, *backend(), limits, 78 * kGiB); },
              Refuses("80.00 GiB of kept contexts"));
}

// The limits are those of the default search.
TEST_F(Planner, Fits8BAt128KWithThreeKeptContextsAndAGradientOnAnH100) {
  const Model model = unreadable_model("llama-3-8b");
  device_->skip_uploads = true;
  const MemoryPlan plan =
      plan_memory(model, *backend(), {131072, 4096, 48, 3, 682, 4096}, 78 * kGiB);
  const Evaluator evaluator(model, backend(), plan);
  EXPECT_EQ(device_->allocated_bytes(), plan.total_bytes());
  EXPECT_EQ(plan.resident_contexts, 3);
  EXPECT_EQ(plan.resident_layers, 32);
  RecordProperty("planned", format_bytes(plan.total_bytes()));
}

TEST_F(Planner, AChunkNeverShrinksBelowTheRowsOfAGradient) {
  const Model model = small_model();
  const PassLimits limits{1000, 200, 1, 0, 200};
  MemoryPlan plan = plan_memory(model, *backend(), limits, kGiB);
  EXPECT_THAT(
      [&] {
        for (;;) plan = plan_memory(model, *backend(), limits, plan.total_bytes() - 1);
      },
      Refuses("1000 tokens need at least"));
  EXPECT_EQ(plan.shape.chunk_rows, 256);
}

TEST_F(Planner, TheBackwardPassCopiesEachStreamedLayerOnce) {
  const Model model = small_model();
  const Scaling scaling = no_scaling(model.config.rope.rotary);
  MemoryPlan plan = plan_memory(model, *backend(), {0, 2, 1, 0, 2}, kGiB);
  plan.resident_layers = 0;
  Evaluator evaluator(model, backend(), plan);
  device_->trace.clear();
  evaluator.run({scaling, {.branches = {{0, {1, 2, 3}, 1, 1}}, .outputs = {.gradient = true}}});
  // Forwards layers 1 to 4 and then the next pass's first; backwards 3 to 0, with 1 still at hand.
  EXPECT_EQ(std::ranges::count(device_->trace, 'p'), 5 + 4);
}

TEST_F(Planner, AllocatesKeptContextsWhereItPlannedThemAndNoMoreThanTheHostHas) {
  const Model model = small_model();
  const PassLimits limits{kLength, 64, 2, 3};
  const MemoryPlan roomy = plan_memory(model, *backend(), limits, kGiB);
  MemoryPlan plan = plan_memory(model, *backend(), limits, roomy.total_bytes() - 1, kGiB);
  const Evaluator evaluator(model, backend(), plan);
  EXPECT_EQ(device_->allocated_bytes(), roomy.total_bytes() - roomy.kept_bytes);
  EXPECT_EQ(device_->pinned_bytes(), roomy.kept_bytes);
  plan.resident_contexts = 0;
  plan.kept_bytes = kGiB << 20;
  EXPECT_THAT([&] { Evaluator(model, backend(), plan); }, Refuses("of locked host memory"));
}

// The bytes are those that release 0.1.0 planned, which had neither.
TEST_F(Planner, APassWithoutBranchesOrKeptContextsPaysNothingForThem) {
  const Model model = unreadable_model("llama-3-8b");
  EXPECT_LE(plan_memory(model, *backend(), {131072}, 78 * kGiB).total_bytes(), 19999897088);
  EXPECT_LE(plan_memory(model, *backend(), {kTwoMillion - 5}, 78 * kGiB).total_bytes(),
            61311170048);
}

TEST_F(Planner, AKeptContextIsReadOnceAndTheOneUsedLongestAgoMakesWay) {
  const Model model = small_model();
  const Scaling scaling = no_scaling(model.config.rope.rotary);
  Evaluator evaluator(model, backend(), small_plan(model, *backend()));
  const auto calls = [&](Token context) {
    device_->trace.clear();
    evaluator.run(
        {scaling, kept_under({.context = {{context, 1, 2}}, .branches = {{3, {4, 5}}}}, scaling)});
    return device_->trace.size();
  };
  const size_t reading = calls(0);
  const size_t asking = calls(0);
  EXPECT_LT(asking, reading);
  EXPECT_THAT((std::array{calls(1), calls(0), calls(2), calls(0), calls(1)}),
              testing::ElementsAre(reading, asking, reading, asking, reading));
}

TEST_F(Planner, StreamsTheLayersOf70BThatDoNotFit) {
  const MemoryPlan plan =
      plan_memory(unreadable_model("llama-3-70b"), *backend(), {131072}, 78 * kGiB);
  const int64_t layer_bytes = int64_t{2} * 8192 * (2 * 8192 + 2 * 1024 + 3 * 28672 + 2);
  EXPECT_LT(plan.resident_layers, 80);
  EXPECT_LE(plan.total_bytes(), 78 * kGiB);
  EXPECT_GT(plan.total_bytes() + layer_bytes, 78 * kGiB);
  EXPECT_EQ(plan.shape.chunk_rows, 132 * 128);
}

TEST_F(Planner, RefusesWithTheNumbers) {
  EXPECT_THAT(
      [&] {
        plan_memory(unreadable_model("llama-3-70b"), *backend(), {2 * kTwoMillion}, 78 * kGiB);
      },
      testing::AllOf(Refuses("4194304 tokens need at least 153."), Refuses("has 78.00 GiB")));
}

TEST_F(Planner, APassAllocatesNothingAndWaitsOnlyAtItsEnds) {
  const Model model = small_model();
  const std::vector<Token> tokens = random_tokens(model.config, kLength, 1);
  for (const bool fused : {true, false}) {
    Evaluator evaluator(model, backend(fused), small_plan(model, *backend(fused), 3));
    device_->trace.clear();
    token_losses(evaluator, tokens, no_scaling(model.config.rope.rotary));
    // Each streamed layer's copy starts before the layer ahead of it computes.
    EXPECT_THAT(device_->trace, MatchesRegex("u+k+(pk+){3}d"));
  }
}

TEST_F(Planner, StreamingLocksTwoLayersOfHostMemoryHoweverManyItStreams) {
  const Model model = small_model();
  const int64_t layer_bytes = backend()->weight_bytes({{}, {model.weights.layers[0]}}, 1);
  Evaluator evaluator(model, backend(), small_plan(model, *backend(), 5));
  token_losses(evaluator, random_tokens(model.config, 40, 1), no_scaling(model.config.rope.rotary));
  EXPECT_EQ(device_->pinned_bytes(), 2 * layer_bytes);
}

}  // namespace
}  // namespace ropesearch
