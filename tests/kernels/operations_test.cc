// Each operation of the backend interface against a plain loop, on every target.
#include "kernels/convert.h"
#include "tests/kernels/targets.h"

namespace ropesearch {
namespace {

struct Size {
  int64_t rows, inputs, outputs;
};

// No multiple of a block, a pack or a vector, but for the last, which takes the aligned paths.
constexpr Size kSizes[] = {{1, 1, 2}, {77, 37, 203}, {261, 11, 50}, {3, 1301, 13}, {128, 64, 96}};

class Operations : public TargetTest {
 protected:
  void check_attention(AttentionShape shape, int64_t key_count, int64_t query_count) {
    SCOPED_TRACE(testing::Message() << query_count << " queries, " << key_count << " keys, "
                                    << shape.heads << " heads, window " << shape.window);
    if (shape.scale == 0) shape.scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
    const Table keys = random(key_count, shape.kv_heads * shape.head_dim);
    const Table values = random(key_count, keys.cols);
    const Table queries = aimed_queries(shape, keys, query_count);
    const Matrix out = stage_->operand(query_count, queries.cols);
    backend_->reserve({key_count, round_up(query_count, kBlockRows), 1, 1, shape});
    backend_->attend(shape, {}, operand(queries), operand(keys), operand(values), out);
    EXPECT_TRUE(holds(out, reference::attend(shape, queries, keys, values)));
  }

  void check_cross_entropy(const Table& in, const Table& head, float cap = 0) {
    const std::vector<Token> targets = random_tokens(in.rows, head.rows);
    float* nll = stage_->array(std::vector<float>(in.rows, NAN));
    backend_->reserve({1, round_up(in.rows, kBlockRows), 1, head.rows, {}});
    float* choices = stage_->array(std::vector<float>(in.rows, NAN));
    backend_->cross_entropy(operand(in), {weight(head), cap}, stage_->array(targets), nll, choices);
    const Table logits = reference::map(reference::linear(in, head, {0, 0}), [cap](double x) {
      return cap > 0 ? cap * std::tanh(x / cap) : x;
    });
    // The operands are exact and the logits stay in fp32, so no dtype may be less accurate.
    EXPECT_TRUE(all_close(stage_->read(nll, in.rows),
                          reference::cross_entropy(logits, targets).values, kFp32Tolerance));
    std::vector<float> largest;
    std::vector<float> chosen;
    for (const float choice : stage_->read(choices, in.rows)) {
      ASSERT_TRUE(choice >= 0 && choice < static_cast<float>(head.rows));
      const auto row = logits.values.begin() + std::ssize(chosen) * head.rows;
      largest.push_back(*std::max_element(row, row + head.rows));
      chosen.push_back(row[static_cast<int64_t>(choice)]);
    }
    EXPECT_TRUE(all_close(chosen, largest, kFp32Tolerance));
  }
};

TEST_P(Operations, EmbedScalesEachTokensRow) {
  for (const auto& [rows, cols, vocabulary] : kSizes) {
    const Table table = random(vocabulary, cols);
    const std::vector<Token> tokens = random_tokens(rows, vocabulary);
    const Matrix out = stage_->matrix(rows, cols, Dtype::f32);
    backend_->embed(weight(table), 3, stage_->array(tokens), out);
    EXPECT_EQ(backend_->read(out), reference::map(reference::embed(table, tokens), [](double x) {
                                     return 3 * x;
                                   }).values);
  }
}

TEST_P(Operations, RotaryTableIsExactAtMillionsAndUnscaledBelowTheStartTokens) {
  for (const int64_t pairs : {1, 11, 64}) {
    std::vector<int64_t> positions = {0, 1, 15, 16, 17, 256, 257, (int64_t{1} << 31) + 3};
    while (positions.size() < 70) positions.push_back(static_cast<int64_t>(random_() % (1 << 21)));
    std::vector<double> scaled(pairs);
    std::vector<double> unscaled(pairs);
    for (int64_t i = 0; i < pairs; ++i) {
      unscaled[i] = std::pow(0.8, i);
      scaled[i] = unscaled[i] / static_cast<double>(3 + i);
    }
    const Matrix table = stage_->matrix(70, 2 * pairs, Dtype::f32);
    backend_->rotary_table(
        {stage_->array(positions), stage_->array(scaled), stage_->array(unscaled), 16, 1.25F},
        table);
    const RotaryAngles angles{positions.data(), scaled.data(), unscaled.data(), 16, 1.25F};
    EXPECT_TRUE(holds(table, reference::rotary_table(angles, 70, pairs), 2e-6));
  }
}

TEST_P(Operations, RotateTurnsThePairsOfEveryHeadAndLeavesTheRest) {
  for (const auto& [head_dim, pairs] : {std::pair{2, 1}, {22, 11}, {128, 64}, {24, 5}}) {
    const Table table = random(67, int64_t{2} * pairs);
    const Table x = random(67, int64_t{3} * head_dim);
    const Matrix turned = operand(x);
    backend_->rotate(floats(table), {head_dim}, turned);
    EXPECT_TRUE(holds(turned, reference::rotate(table, head_dim, x)));
  }
}

TEST_P(Operations, RmsNormScalesEachRow) {
  // The widest gives each of a GPU's threads several packs.
  for (const auto& [rows, cols] : {std::pair{1, 1}, {77, 37}, {65, 576}, {2, 8203}}) {
    const Table in = random(rows, cols, 0x1p-8F);  // Small enough for epsilon to matter.
    const Table gain = random(1, cols);
    const Matrix out = stage_->operand(rows, cols);
    backend_->normalise(floats(in), {weight(gain), {}, 1e-5F}, out);
    EXPECT_TRUE(holds(out, reference::rms_norm(in, gain, 1e-5)));
  }
}

TEST_P(Operations, ANarrowGainNormalisesEachHeadInPlace) {
  const Table in = random(67, 66);
  const Table gain = random(1, 22);
  const Matrix x = operand(in);
  backend_->normalise(x, {weight(gain), {}, 1e-5F}, x);
  EXPECT_TRUE(holds(x, reference::rms_norm(in, gain, 1e-5)));
}

TEST_P(Operations, LayerNormSurvivesALargeMeanAndAddsItsBias) {
  for (const int64_t cols : {37, 8203}) {
    const Table in = reference::map(random(3, cols), [](double x) { return x + 64; });
    const Table gain = random(1, cols);
    const Table bias = random(1, cols);
    const Matrix out = stage_->operand(3, cols);
    backend_->normalise(floats(in), {weight(gain), weight(bias), 1e-5F, 0, true}, out);
    const Table expected =
        reference::add(reference::rms_norm(reference::centre(in), gain, 1e-5), bias);
    // The mean itself is rounded to fp32 at 64. Subtracting its square would be off by 1e-2.
    EXPECT_TRUE(holds(out, expected, std::max(tolerance(), 2e-4)));
  }
}

TEST_P(Operations, AddNormalisedSumsIntoTheResidualWithTheGainsOffset) {
  const Table in = random(77, 37);
  const Table gain = random(1, 37);
  const Table before = random(77, 37);
  const Matrix residual = floats(before);
  backend_->add_normalised(floats(in), {weight(gain), {}, 1e-5F, 1}, residual);
  const Table raised = reference::map(gain, [](double x) { return x + 1; });
  EXPECT_TRUE(holds(residual, reference::add(before, reference::rms_norm(in, raised, 1e-5)),
                    kFp32Tolerance));
}

TEST_P(Operations, ANormWithoutAGainCopies) {
  const Table in = random(77, 37);
  const Matrix out = stage_->operand(77, 37);
  backend_->normalise(floats(in), {}, out);
  EXPECT_EQ(backend_->read(out), in.values);
}

TEST_P(Operations, EachGeluFollowsItsOwnFormula) {
  const auto exact = [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; };
  const auto fitted = [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  };
  for (const float scale : {0.5F, 32.0F}) {
    const Table in = random(77, 37);
    const Table gate = random(51, 37, scale);
    const Table gates = reference::linear(in, gate, {0, 0});
    const Matrix out = stage_->operand(77, 51);
    backend_->reserve({1, 2 * kBlockRows, 51, 1, {}});
    backend_->gated_linear(operand(in), {{weight(gate), {}}, {}, Activation::gelu}, out);
    EXPECT_TRUE(holds(out, reference::map(gates, exact)));
    backend_->gated_linear(operand(in), {{weight(gate), {}}, {}, Activation::tanh_gelu}, out);
    EXPECT_TRUE(holds(out, reference::map(gates, fitted)));
  }
}

TEST_P(Operations, TiledAttentionCapsScoresBeforeItMasksThem) {
  for (const int64_t window : {0, 131}) {
    const AttentionShape shape{
        .heads = 4, .kv_heads = 2, .head_dim = 24, .window = window, .cap = 6};
    if (GetParam().fused) {
      EXPECT_THROW(check_attention(shape, 331, 75), std::runtime_error);
    } else {
      check_attention(shape, 331, 75);
    }
  }
}

// Under queries of zero every key weighs 1, and a sink the exponential of its score.
TEST_P(Operations, ASinkTakesItsShareOfEachHeadsSoftmax) {
  const AttentionShape shape{.heads = 4, .kv_heads = 2, .head_dim = 24, .scale = 1};
  const Table values = random(150, shape.kv_width());
  const Table queries(values.rows, shape.query_width());
  const Table sinks = random(1, shape.heads, 4);
  const Table plain = reference::attend(shape, queries, values, values);
  const Matrix out = stage_->operand(queries.rows, queries.cols);
  backend_->reserve({values.rows, round_up(values.rows, kBlockRows), 1, 1, shape});
  backend_->attend(shape, {.sinks = weight(sinks)}, operand(queries), operand(values),
                   operand(values), out);
  EXPECT_TRUE(holds(out, reference::tabulate(out.rows, out.cols, [&](int64_t row, int64_t col) {
                      const auto seen = static_cast<double>(row + 1);
                      return plain(row, col) * seen /
                             (seen + std::exp(sinks(0, col / shape.head_dim)));
                    })));
}

TEST_P(Operations, TheClampedGateLimitsBothOfItsInputs) {
  const Table gates = random(70, 19, 16);
  const Table ups = random(gates.rows, gates.cols, 16);
  const Matrix out = operand(ups);
  backend_->multiply(operand(gates), Activation::clamped, out);
  EXPECT_TRUE(holds(out, reference::tabulate(out.rows, out.cols, [&](int64_t row, int64_t col) {
                      const double gate = std::min(gates(row, col), 7.0);
                      return gate / (1 + std::exp(-1.702 * gate)) *
                             (std::clamp(ups(row, col), -7.0, 7.0) + 1);
                    })));
}

TEST_P(Operations, CrossEntropyCapsTheLogits) {
  check_cross_entropy(random(70, 24), random(1601, 24), 2);
}

TEST_P(Operations, LinearMultipliesByTheTransposeAndAddsAnyBias) {
  for (const auto& [rows, inputs, outputs] : kSizes) {
    for (const int bias_rows : {0, 1}) {
      const Table in = random(rows, inputs);
      const Table matrix = random(outputs, inputs);
      const Table bias = random(bias_rows, outputs);
      const Matrix out = stage_->operand(rows, outputs);
      backend_->linear(operand(in), {weight(matrix), weight(bias)}, out);
      EXPECT_TRUE(holds(out, reference::linear(in, matrix, bias)));
    }
  }
}

TEST_P(Operations, AddLinearSumsIntoTheResidualInFp32) {
  for (const auto& [rows, inputs, outputs] : kSizes) {
    for (const int bias_rows : {0, 1}) {
      const Table in = random(rows, inputs);
      const Table matrix = random(outputs, inputs);
      const Table bias = random(bias_rows, outputs);
      const Table before = random(rows, outputs, 3.3F);
      const Matrix residual = floats(before);
      backend_->add_linear(operand(in), {weight(matrix), weight(bias)}, residual);
      EXPECT_TRUE(holds(residual, reference::add(before, reference::linear(in, matrix, bias)),
                        kFp32Tolerance));
    }
  }
}

TEST_P(Operations, WeightsMayBeStoredInAnyDtypeAtAnOddAddress) {
  const Table in = random(5, 37);
  const Table matrix = random(19, 37);
  const Matrix out = stage_->operand(5, 19);
  for (const Dtype dtype : {Dtype::f32, Dtype::bf16, Dtype::f16}) {
    std::vector<std::byte> file(1 + matrix.values.size() * size_of(dtype));
    convert(matrix.values.data(), Dtype::f32, &file[1], dtype, std::ssize(matrix.values));
    Staging stage(*backend_);
    backend_->linear(operand(in), {stage.weight({&file[1], dtype, 19, 37}), {}}, out);
    EXPECT_TRUE(holds(out, reference::linear(in, matrix, {0, 0})));
  }
}

TEST_P(Operations, GatedLinearMultipliesUpBySiluOfGate) {
  for (const auto& [rows, inputs, outputs] : kSizes) {
    for (const float scale : {0.25F, 32.0F}) {  // The larger overflows a naive exponential.
      const Table in = random(rows, inputs);
      const Table gate = random(outputs, inputs, scale);
      const Table up = random(outputs, inputs, 0.25F);
      const Table gate_bias = random(1, outputs);
      const Table up_bias = random(0, outputs);
      const Matrix out = stage_->operand(rows, outputs);
      backend_->reserve({1, round_up(rows, kBlockRows), outputs, 1, {}});
      backend_->gated_linear(operand(in), {{weight(gate), weight(gate_bias)}, {weight(up), {}}},
                             out);
      EXPECT_TRUE(holds(out, reference::gate(reference::linear(in, gate, gate_bias),
                                             reference::linear(in, up, up_bias))));
    }
  }
}

TEST_P(Operations, AttentionIsCausalWithinTheFirstChunk) {
  for (const int64_t rows : {1, 63, 150}) check_attention({6, 2, 24}, rows, rows);
}

TEST_P(Operations, AttentionOfALaterChunkSeesAllEarlierKeys) {
  check_attention({6, 2, 24}, 257, 1);
  check_attention({6, 2, 24}, 331, 139);
}

TEST_P(Operations, AttentionTakesAnyGroupingOfHeads) {
  check_attention({3, 3, 64}, 133, 5);
  check_attention({7, 1, 128}, 133, 5);
}

TEST_P(Operations, AttentionHidesKeysBeforeTheWindow) {
  check_attention({4, 2, 24, 37}, 150, 150);
  for (const int64_t window : {1, 64, 131, 330, 1000}) check_attention({4, 2, 24, window}, 331, 75);
}

TEST_P(Operations, AttentionSurvivesScoresPastTheRangeOfExp) {
  // The CPU rounds queries after scaling them, which a bf16 score of hundreds does not survive.
  const bool rounds_scores = GetParam().kind == Target::cpu && GetParam().dtype == Dtype::bf16;
  const float scale = rounds_scores ? 8 * std::numbers::ln2_v<float> : 8;
  check_attention({6, 2, 24, 0, scale}, 257, 1);
}

TEST_P(Operations, TiledAttentionTakesHeadWidthsThatCudnnRefuses) {
  if (!GetParam().fused) return check_attention({4, 2, 10}, 201, 73);
  EXPECT_THROW(check_attention({4, 2, 10}, 201, 73), std::runtime_error);
}

TEST_P(Operations, CrossEntropySpansTilesOfTheVocabulary) {
  for (const auto& [rows, inputs, vocabulary] : {Size{1, 3, 2}, {261, 11, 203}, {70, 24, 3109}}) {
    check_cross_entropy(random(rows, inputs), random(vocabulary, inputs));
  }
}

TEST_P(Operations, CrossEntropySurvivesLogitsPastTheRangeOfExp) {
  check_cross_entropy(random(9, 24, 16), random(1601, 24, 16));

  Table in(3, 1);
  Table head = random(1601, 1);
  std::ranges::fill(in.values, 200.0F);
  for (float& value : head.values) value = -1 - std::round(4 * std::abs(value));
  check_cross_entropy(in, head);  // All far below zero, where a padded lane would win.
}

TEST_P(Operations, AnOperationOnASliceLeavesOtherBlocksAlone) {
  Table expected = random(3 * kBlockRows, 13);
  const Matrix all = operand(expected);
  const Table in = random(kBlockRows, 9);
  const Table matrix = random(13, 9);
  backend_->linear(operand(in), {weight(matrix), {}}, all.slice(kBlockRows, kBlockRows));
  std::ranges::copy(reference::linear(in, matrix, {0, 0}).values, &expected(kBlockRows, 0));
  EXPECT_TRUE(holds(all, expected));
}

INSTANTIATE_TEST_SUITE_P(, Operations, testing::ValuesIn(all_targets()), target_name);

}  // namespace
}  // namespace ropesearch
