// Properties of the forward pass. Its values are compared with transformers in tests/oracle.
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <atomic>
#include <deque>
#include <random>

#include "eval/pass/workers.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/fixtures.h"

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
    MemoryPlan plan = plan_memory(model_, *backend, kLength, INT64_MAX);
    plan.shape.chunk_rows = chunk_rows;
    plan.activation_bytes = Workspace(model_.config, plan.shape, Dtype::f32, nullptr).bytes;
    return {model_, std::move(backend), plan};
  }

  Workers workers() const {
    return {model_, {.device = {.device = "cpu"}}, {kLength}, 100, [](const std::string&) {}};
  }

  Model model_ = random_model();
  std::vector<Token> tokens_ = std::vector<Token>(kLength);
  Scaling scaling_{{1, 1.5, 3, 4}, 0, 1.1F};
  std::vector<float> losses(int64_t chunk_rows = 256) const {
    return evaluator(chunk_rows).losses(tokens_, scaling_);
  }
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
    EXPECT_EQ(evaluator().losses(tokens_, scaling_, first),
              std::vector(all.begin() + first - 1, all.end()))
        << first;
  }
}

TEST_F(Forward, ALossDependsOnNoLaterTokenAndNoEarlierPass) {
  const std::vector<float> all = losses();
  Evaluator reused = evaluator();
  for (const int64_t length : {2, 64, 65, 66, 333}) {
    reused.losses(tokens_, {{1, 1, 1, 1}, 0, NAN});
    EXPECT_EQ(reused.losses(std::span(tokens_).first(length), scaling_),
              std::vector(all.begin(), all.begin() + length - 1))
        << length;
  }
}

TEST_F(Forward, StartTokensAreScoredAsWithNoScaling) {
  const std::vector<float> unscaled = evaluator().losses(tokens_, {{1, 1, 1, 1}, 0, 1.1F});
  scaling_.start_tokens = 70;
  EXPECT_EQ(std::ranges::mismatch(losses(), unscaled).in2 - unscaled.begin(), 70);
}

TEST_F(Forward, Bf16StaysNearFp32OnAnyThreadCount) {
  if (!cpu_has_bf16()) GTEST_SKIP() << "this CPU has no AVX512_BF16";
  const auto narrow = [&] { return evaluator(256, Dtype::bf16).losses(tokens_, scaling_); };
  const std::vector<float> one = on_threads(1, narrow);
  EXPECT_THAT(one, testing::Pointwise(testing::FloatNear(0.1F), losses()));
  EXPECT_NE(one, losses());
  EXPECT_EQ(on_threads(3, narrow), one);
}

TEST_F(Forward, ATokenOutsideTheVocabularyIsRefused) {
  tokens_.back() = kVocabulary;
  EXPECT_THAT([&] { losses(); }, Refuses("token id 1700 is outside"));
}

TEST_F(Forward, TenTimesTheLengthTakesAtMostTenTimesTheActivations) {
  const auto bytes = [&](int64_t length) {
    return plan_memory(model_, *make_cpu_backend(), length, INT64_MAX).activation_bytes;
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
      found[index] = worker.losses(tokens_, scaling_);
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
