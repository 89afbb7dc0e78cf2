// Properties of the forward pass. Its values are compared with transformers in tests/oracle.
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <deque>
#include <random>

#include "eval/pass/workers.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/fixtures.h"
#include "tests/support/passes.h"

namespace ropesearch {
namespace {

constexpr int64_t kLength = 700;
constexpr int64_t kVocabulary = 1700;

Model random_model() {
  const auto storage = std::make_shared<std::deque<std::vector<float>>>();
  Model model{.config = {.vocabulary = kVocabulary,
                         .hidden = 20,
                         .intermediate = 210,
                         .layers = 2,
                         .kinds = {{}, {}},
                         .attention = {.heads = 4, .kv_heads = 2, .head_dim = 8, .scale = 0.35F},
                         .rotary_width = 8,
                         .norm_epsilon = 1e-5F,
                         .rope = {.rotary = {4, 100, 64}}},
              .storage = storage};
  std::mt19937 random(1);
  model.weights = gather_weights(model.config, [&](const std::string&, const auto& shape) {
    const int64_t rows = shape.size() == 2 ? shape[0] : 1;
    std::uniform_real_distribution<float> uniform(rows == 1 ? 0.5F : -0.4F,
                                                  rows == 1 ? 1.5F : 0.4F);
    std::vector<float>& values = storage->emplace_back(rows * shape.back());
    for (float& value : values) value = uniform(random);
    return Weight{reinterpret_cast<std::byte*>(values.data()), Dtype::f32, rows, shape.back()};
  });
  return model;
}

template <class Function>
auto on_threads(int threads, const Function& function) {
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  return tbb::task_arena(threads).execute(function);
}

class Forward : public testing::Test {
 protected:
  Forward() {
    std::mt19937 random(2);
    for (Token& token : tokens_) token = static_cast<Token>(random() % kVocabulary);
  }

  Evaluator evaluator(int64_t chunk_rows = 256, Dtype dtype = Dtype::f32) const {
    auto backend = make_cpu_backend(dtype);
    MemoryPlan plan = plan_memory(model_, *backend, {kLength, 1000, 20, 2, 256, 1000}, INT64_MAX);
    plan.shape.chunk_rows = chunk_rows;
    plan.activation_bytes =
        Workspace(model_.config, plan.limits, chunk_rows, Dtype::f32, nullptr).bytes;
    return {model_, std::move(backend), plan};
  }

  // On an evaluator that has just the memory for it.
  PassResult run_alone(const PassRequest& request) const {
    PassLimits limits;
    limits.cover(request.input);
    const MemoryPlan plan = plan_memory(model_, *make_cpu_backend(), limits, INT64_MAX);
    return Evaluator(model_, make_cpu_backend(), plan).run(request);
  }

  Workers workers() const {
    return {model_, {.device = {.device = "cpu"}}, {kLength}, 100, [](const std::string&) {}};
  }

  Model model_ = random_model();
  std::vector<Token> tokens_ = std::vector<Token>(kLength);
  Scaling scaling_{{1, 1.5, 3, 4}, 0, 1.1F};
  std::vector<float> losses(int64_t chunk_rows = 256, Dtype dtype = Dtype::f32) const {
    Evaluator fresh = evaluator(chunk_rows, dtype);
    return token_losses(fresh, tokens_, scaling_);
  }
  const Scaling other_{{1, 2, 5, 9}, 3, 0.9F};
  std::mt19937 random_{4};
};

TEST_F(Forward, ThreadsAndChunksChangeNoBit) {
  const std::vector<float> expected = on_threads(1, [&] { return losses(704); });
  for (const int threads : {1, 2, 7}) {
    for (const int64_t chunk_rows : {64, 192, 704}) {
      EXPECT_EQ(on_threads(threads, [&] { return losses(chunk_rows); }), expected)
          << threads << " threads, chunks of " << chunk_rows;
    }
  }
}

TEST_F(Forward, SkippingUnscoredRowsChangesNoBit) {
  const std::vector<float> all = losses();
  for (const int64_t first : {2, 64, 65, 66, 257, 300, 699}) {
    Evaluator fresh = evaluator();
    EXPECT_EQ(last_losses(fresh, tokens_, scaling_, kLength - first),
              std::vector(all.begin() + first - 1, all.end()))
        << first;
  }
}

TEST_F(Forward, ALossDependsOnNoLaterTokenAndNoEarlierPass) {
  const std::vector<float> all = losses();
  Evaluator reused = evaluator();
  for (const int64_t length : {2, 64, 65, 66, 333}) {
    token_losses(reused, tokens_, {{1, 1, 1, 1}, 0, NAN});
    EXPECT_EQ(token_losses(reused, std::span(tokens_).first(length), scaling_),
              std::vector(all.begin(), all.begin() + length - 1))
        << length;
  }
}

TEST_F(Forward, StartTokensAreScoredAsWithNoScaling) {
  Evaluator fresh = evaluator();
  const std::vector<float> unscaled = token_losses(fresh, tokens_, {{1, 1, 1, 1}, 0, 1.1F});
  scaling_.start_tokens = 70;
  EXPECT_EQ(std::ranges::mismatch(losses(), unscaled).in2 - unscaled.begin(), 70);
}

TEST_F(Forward, Bf16StaysNearFp32OnAnyThreadCount) {
  if (!cpu_has_bf16()) GTEST_SKIP() << "this CPU has no AVX512_BF16";
  const auto narrow = [&] { return losses(256, Dtype::bf16); };
  const std::vector<float> one = on_threads(1, narrow);
  EXPECT_THAT(one, testing::Pointwise(testing::FloatNear(0.1F), losses()));
  EXPECT_NE(one, losses());
  EXPECT_EQ(on_threads(3, narrow), one);
}

TEST_F(Forward, ATokenOutsideTheVocabularyIsRefused) {
  tokens_.back() = kVocabulary;
  EXPECT_THAT([&] { losses(); }, Refuses("token id 1700 is outside"));
}

TEST_F(Forward, ABranchIsItsContextSoFarAndThenItself) {
  const PassInput input = with_branches(tokens_, 24, random_);
  Evaluator reused = evaluator();
  const PassResult result = reused.run({scaling_, input});
  EXPECT_EQ(result.token_losses, losses());
  for (size_t i = 0; i < input.branches.size(); ++i) {
    const Branch& branch = input.branches[i];
    std::vector<Token> whole(tokens_.begin(), tokens_.begin() + branch.at);
    whole.insert(whole.end(), branch.tokens.begin(), branch.tokens.end());
    Evaluator longer(model_, make_cpu_backend(),
                     plan_memory(model_, *make_cpu_backend(), {std::ssize(whole)}, INT64_MAX));
    EXPECT_THAT(result.branches[i].token_losses,
                testing::Pointwise(testing::FloatNear(1e-4F),
                                   last_losses(longer, whole, scaling_, branch.scored_tokens())));
  }
}

TEST_F(Forward, NoBranchSeesAnotherOrTheContextAfterIt) {
  PassInput input{.context = {tokens_},
                  .branches = {{300, {1, 2, 3}}, {300, {4, 5, 6}}, {300, {7, 8}}}};
  const std::vector<BranchResult> before = evaluator().run({scaling_, input}).branches;
  input.branches[0].tokens = {9, 9, 9};
  input.context.tokens[300] ^= 1;
  const std::vector<BranchResult> after = evaluator().run({scaling_, input}).branches;
  EXPECT_THAT(after, testing::ElementsAre(testing::Ne(before[0]), before[1], before[2]));
  input.context.tokens[299] ^= 1;
  EXPECT_NE(evaluator().run({scaling_, input}).branches[1], before[1]);
}

TEST_F(Forward, ThreadsChunksAndKeepingChangeNoBitOfABranch) {
  const PassInput input = with_branches(tokens_, 24, random_);
  const std::vector<BranchResult> expected = evaluator(704).run({scaling_, input}).branches;
  for (const auto& [threads, rows] : {std::pair{1, 64}, {3, 192}}) {
    const int64_t chunk_rows = rows;
    for (const PassInput& asked : {input, kept_under(input, scaling_)}) {
      EXPECT_EQ(on_threads(threads,
                           [&] {
                             return evaluator(chunk_rows).run({scaling_, asked}).branches;
                           }),
                expected);
    }
  }
}

TEST_F(Forward, NoResultDependsOnWhichContextsAreHeld) {
  const PassInput input = with_branches(tokens_, 8, random_);
  std::vector<PassInput> inputs = {input, kept_under(input, scaling_), kept_under(input, other_)};
  inputs.push_back(inputs.back());
  inputs.back().context.tokens[5] ^= 1;
  std::vector<std::vector<BranchResult>> expected;
  for (const PassInput& one : inputs) {
    expected.push_back(evaluator().run({other_, one}).branches);
    ASSERT_EQ(std::ranges::count(expected, expected.back()), expected.size() == 3 ? 2 : 1);
  }
  Evaluator reused = evaluator();
  for (int turn = 0; turn < 20; ++turn) {
    const size_t which = random_() % inputs.size();
    ASSERT_EQ(reused.run({other_, inputs[which]}).branches, expected[which]) << turn;
  }
}

TEST_F(Forward, AnAnswerIsRightOnlyIfEachOfItsTokensIsTheFirstChoice) {
  const auto next = [&](const std::vector<Token>& tokens) {
    std::vector<Token> longer = tokens;
    longer.push_back(0);
    return evaluator()
        .run({scaling_, {.context = {longer}, .outputs = {.first_choices = true}}})
        .first_choices.back();
  };
  std::vector<Token> written(tokens_.begin(), tokens_.begin() + 102);
  for (int i = 0; i < 2; ++i) written.push_back(next(written));
  const Branch greedy{100, {written.begin() + 100, written.end()}, 2};
  PassInput input{.context = {tokens_}, .branches = {greedy, greedy, greedy}, .outputs = {true}};
  input.branches[1].tokens.back() ^= 1;
  input.branches[2].first_scored = 1;
  const std::vector<BranchResult> found = evaluator().run({scaling_, input}).branches;
  EXPECT_THAT((std::array{found[0].right, found[1].right, found[2].right}),
              testing::ElementsAre(true, false, false));
  EXPECT_EQ(found[0].loss, double{found[0].token_losses[1]} + found[0].token_losses[2]);
  input.branches = {{100, {0, 0}}};
  EXPECT_FALSE(evaluator().run({{{1, 1, 1, 1}, 0, NAN}, input}).branches[0].right);
}

TEST_F(Forward, ARequestThatBreaksARuleIsRefused) {
  const PassInput good = kept_under({.context = {tokens_}, .branches = {{9, {1, 2}}}}, scaling_);
  const std::function<void(PassInput&)> faults[] = {
      [](PassInput& input) { input.branches[0].at = 10; },
      [](PassInput& input) { input.context.branch_points.push_back(kLength + 1); },
      [](PassInput& input) { input.branches[0].tokens = {1}; },
      [](PassInput& input) { input.branches[0].first_scored = 0; },
      [](PassInput& input) { input.branches[0].tokens.resize(1002); },
      [](PassInput& input) { input.context.kept_under = Scaling{{1}}; },
      [](PassInput& input) {
        input.context.kept_under->gains = {{1}, {1}};
      },
      [](PassInput& input) { input.context.kept_under->gains.output.resize(8); },
      [](PassInput& input) { input.reference = Scaling{{1}}; },
      [](PassInput& input) {
        input = {{input.context.tokens}, {}, input.branches, {.gradient = true}};
      },
      [](PassInput& input) { input = {.outputs = {.gradient = true}}; },
      [](PassInput& input) {
        input.sums = {{1, 2}};
      }};
  Evaluator reused = evaluator();
  EXPECT_EQ(reused.run({scaling_, good}).branches.size(), 1);
  for (const auto& spoil : faults) {
    PassInput input = good;
    spoil(input);
    EXPECT_THROW(reused.run({scaling_, input}), std::invalid_argument);
  }
  const PassInput differentiated = with_gradient(good, other_);
  EXPECT_EQ(reused.run({scaling_, differentiated}).gradient.factors.size(), 4);
  scaling_.dual_chunks = {32, 8};
  EXPECT_THROW(reused.run({scaling_, differentiated}), std::invalid_argument);
}

TEST_F(Forward, GainsOfOneChangeNoBitAndOthersActUnderDualChunksToo) {
  scaling_.dual_chunks = {32, 8};
  const std::vector<float> plain = losses();
  scaling_.gains = {std::vector(8, 1.0F), std::vector(8, 1.0F)};
  EXPECT_EQ(losses(), plain);
  scaling_.gains.query.assign(8, 2);
  const std::vector<float> gained = losses();
  scaling_.gains = {};
  scaling_.softmax_factor = 2;
  EXPECT_EQ(gained, losses());
}

TEST_F(Forward, ThreadsChangeNoBitOfAGradientOrADivergence) {
  const PassRequest request{
      other_, with_gradient(kept_under(with_branches(tokens_, 24, random_), other_), scaling_)};
  const PassResult expected = on_threads(1, [&] { return run_alone(request); });
  EXPECT_THAT(expected.gradient.factors, testing::Each(testing::Ne(0)));
  for (const int threads : {2, 7}) {
    const PassResult found = on_threads(threads, [&] { return run_alone(request); });
    EXPECT_EQ(found.gradient, expected.gradient) << threads;
    EXPECT_EQ(found.branches, expected.branches) << threads;
  }
}

TEST_F(Forward, AGradientDependsOnNoEarlierPass) {
  const PassInput input =
      with_gradient(kept_under(with_branches(tokens_, 5, random_), other_), scaling_);
  const PassInput larger = with_gradient({.branches = {{0, std::vector<Token>(257)}}}, scaling_);
  Evaluator reused = evaluator();
  reused.run({{{1, 1, 1, 1}, 0, NAN}, larger});
  EXPECT_EQ(reused.run({other_, input}).gradient, run_alone({other_, input}).gradient);
}

TEST_F(Forward, ADivergenceIsTheSameOnAReadContextAsOnKeptOnesAndZeroFromItself) {
  PassInput input = with_branches(tokens_, 24, random_);
  const PassResult plain = run_alone({other_, input});
  input.reference = scaling_;
  const PassResult read = run_alone({other_, input});
  EXPECT_THAT(branch_losses(read),
              testing::Pointwise(testing::FloatNear(1e-5F), branch_losses(plain)));
  EXPECT_EQ(read.token_losses, plain.token_losses);
  EXPECT_THAT(read.branches,
              testing::Each(testing::Field(&BranchResult::divergence, testing::Gt(0))));
  EXPECT_EQ(run_alone({other_, kept_under(input, other_)}).branches, read.branches);
  EXPECT_THAT(run_alone({scaling_, kept_under(input, scaling_)}).branches,
              testing::Each(testing::Field(&BranchResult::divergence, 0)));
}

TEST_F(Forward, AnEmptyContextIsNotKeptAndItsBranchIsAnOrdinarySequence) {
  const PassInput input{.context = {.kept_under = other_},
                        .branches = {{0, tokens_}},
                        .outputs = {.token_losses = true}};
  PassLimits limits;
  limits.cover(with_gradient(input, scaling_));
  EXPECT_EQ(limits, (PassLimits{0, kLength - 1, 1, 0, kLength - 1, kLength - 1}));
  EXPECT_THAT(branch_losses(run_alone({scaling_, input})),
              testing::Pointwise(testing::FloatNear(1e-4F), losses()));
}

TEST_F(Forward, KeptContextsCountTowardsTheCpusLimit) {
  const auto cpu = make_cpu_backend();
  const MemoryPlan plan = plan_memory(model_, *cpu, {kLength, 64, 1, 50}, INT64_MAX);
  EXPECT_EQ(plan.kept_bytes, 2 * 2 * 704 * 16 * 4);  // Two layers' keys and values.
  EXPECT_THAT([&] { plan_memory(model_, *cpu, plan.limits, 50 * plan.kept_bytes); },
              Refuses("8.6 MiB of kept contexts"));
}

TEST_F(Forward, TenTimesTheLengthTakesAtMostTenTimesTheActivations) {
  const auto bytes = [&](int64_t length) {
    return plan_memory(model_, *make_cpu_backend(), {length}, INT64_MAX).activation_bytes;
  };
  for (const int64_t length : {128, 4096, 1 << 20, 1 << 27}) {
    EXPECT_LE(bytes(10 * length), 10 * bytes(length));
    EXPECT_GT(bytes(10 * length), bytes(length));
  }
}

TEST_F(Forward, WorkersRunEachJobOnceWithTheSameResult) {
  const std::vector<float> expected = losses();
  std::vector<std::vector<float>> found(7);
  std::atomic<int> calls = 0;
  on_threads(3, [&] {
    workers().run(std::ssize(found), [&](Evaluator& worker, int64_t index) {
      found[index] = token_losses(worker, tokens_, scaling_);
      ++calls;
      return true;
    });
  });
  EXPECT_EQ(calls, 7);
  EXPECT_THAT(found, testing::Each(expected));
}

TEST_F(Forward, NoJobStartsAfterOneHasStoppedOrThrown) {
  on_threads(1, [&] {
    int calls = 0;
    workers().run(10, [&](Evaluator&, int64_t) { return ++calls < 3; });
    EXPECT_EQ(calls, 3);
    const auto fail = [&](Evaluator&, int64_t) -> bool { throw InputError("call {}", ++calls); };
    EXPECT_THAT([&] { workers().run(10, fail); }, Refuses("call 4"));
    EXPECT_EQ(calls, 4);
  });
}

}  // namespace
}  // namespace ropesearch
