// Losses under every scaling are compared with transformers in tests/oracle.
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "eval/rope/spec.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::Each;
using testing::ElementsAre;

auto Near(const std::vector<float>& expected) {
  return testing::Pointwise(testing::FloatNear(1e-5F), expected);
}

std::vector<float> part(const Scaling& scaling, int64_t begin, int64_t end) {
  return {scaling.factors.begin() + begin, scaling.factors.begin() + end};
}

// A model with two rotary pairs and a window of 16.
RopeConfig rope_of(const std::string& members = "", const RopeDialect& dialect = {}) {
  const Json json = Json::parse(R"({"max_position_embeddings": 16)" + members + "}");
  return make_rope_config(parse_rope_settings(Fields(json, "config.json"), dialect), 4);
}

ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model) {
  return parse_spec(spec, model).rule;
}

ScalingRule from_file(const std::string& json, const RopeConfig& model = rope_of()) {
  const TempFolder folder;
  return parse_scaling(folder.write("s.json", json), model);
}

// The next two have transformers' values.
TEST(ClosedForms, Llama3BlendsBetweenItsTwoWavelengths) {
  const Scaling scaling = llama3_scaling({64, 5e5, 8192}, 8, 1, 4);
  EXPECT_THAT(part(scaling, 0, 29), Each(1));
  EXPECT_THAT(part(scaling, 29, 35), Near({1.20748, 1.55341, 2.02631, 2.69453, 3.68425, 5.25733}));
  EXPECT_THAT(part(scaling, 35, 64), Each(8));
}

TEST(ClosedForms, YarnRampsOverItsBandAndHasATemperature) {
  const Scaling scaling = yarn_scaling({64, 1e6, 32768}, 4);
  EXPECT_THAT(part(scaling, 0, 24), Each(1));
  EXPECT_NEAR(scaling.factors[24], 1.04615, 1e-5);
  EXPECT_NEAR(scaling.factors[32], 1.65854, 1e-5);
  EXPECT_NEAR(scaling.factors[39], 3.4, 1e-5);
  EXPECT_THAT(part(scaling, 40, 64), Each(4));
  EXPECT_FLOAT_EQ(scaling.attention_factor, 1.1386294);
}

TEST(ClosedForms, MrRopeIsQuadraticInTheLogOverYarnsBand) {
  // The band is pairs 23 to 40, so step k of 17 has the exponent k (k + 1) / 306.
  const Scaling scaling = mrrope_scaling({64, 1e6, 32768}, 4);
  EXPECT_THAT(part(scaling, 0, 24), Each(1));
  EXPECT_FLOAT_EQ(scaling.factors[31], std::pow(4.0F, 72.0F / 306));
  EXPECT_THAT(part(scaling, 40, 64), Each(4));
}

TEST(ClosedForms, TailSplineIsCubicInTheLogOverYarnsBand) {
  // Over the same band, step k has the exponent k (919 - k^2) / 10710.
  const Scaling scaling = parse_scaling("tailspline:4", {.rotary = {64, 1e6, 32768}})(1);
  EXPECT_THAT(part(scaling, 0, 24), Each(1));
  EXPECT_FLOAT_EQ(scaling.factors[24], std::pow(4.0F, 918.0F / 10710));
  EXPECT_FLOAT_EQ(scaling.factors[31], std::pow(4.0F, 6840.0F / 10710));
  EXPECT_THAT(part(scaling, 40, 64), Each(4));
  EXPECT_FLOAT_EQ(scaling.attention_factor, 1.1386294F);
}

TEST(ClosedForms, NtkAndANewBaseAreGeometric) {
  EXPECT_THAT(ntk_scaling({4, 1e4, 16}, 8).factors, Near({1, 2, 4, 8}));
  EXPECT_THAT(base_scaling({4, 1e4, 16}, 81e4).factors, Near({1, 3, 9, 27}));
  EXPECT_THAT(ntk_scaling({1, 1e4, 16}, 8).factors, ElementsAre(1));
}

TEST(ClosedForms, DynamicNtkStartsPastTheWindow) {
  EXPECT_THAT(dynamic_ntk_scaling({2, 1e4, 16}, 4, 16).factors, ElementsAre(1, 1));
  EXPECT_THAT(dynamic_ntk_scaling({2, 1e4, 16}, 4, 32).factors, ElementsAre(1, 5));
}

TEST(ClosedForms, LongRopesDefaultAttentionFactor) {
  EXPECT_NEAR(longrope_attention_factor(32, 4096), 1.1902381, 1e-7);
  EXPECT_EQ(longrope_attention_factor(0.5, 4096), 1);
}

TEST(ShippedScaling, LongRopeSwitchesOneTokenPastTheOriginalLength) {
  const RopeConfig rope = rope_of(R"(, "rope_scaling": {"type": "su", "attention_factor": 1.5,
      "original_max_position_embeddings": 8, "short_factor": [1, 2], "long_factor": [3, 4]})");
  EXPECT_EQ(rope.scaling(8), (Scaling{{1, 2}, 0, 1.5}));
  EXPECT_EQ(rope.scaling(9), (Scaling{{3, 4}, 0, 1.5}));
  EXPECT_EQ(rope.rotary.original_length, 8);
  EXPECT_EQ(rope.folded, (Scaling{{1, 2}, 0, 1}));
}

TEST(ShippedScaling, Llama3KeepsTheLengthThatItAlreadyHandles) {
  const RopeConfig rope = rope_of(R"(, "rope_scaling": {"rope_type": "llama3", "factor": 8,
      "low_freq_factor": 0.5, "high_freq_factor": 1, "original_max_position_embeddings": 8})");
  EXPECT_EQ(rope.rotary.original_length, 16);
  EXPECT_THAT(rope.folded.factors, ElementsAre(1, 8));
}

TEST(ShippedScaling, YarnUsesItsFactorWhereTheLengthWasNotRaised) {
  const RopeConfig rope = rope_of(R"(, "rope_scaling": {"rope_type": "yarn", "factor": 4,
      "mscale": 1, "mscale_all_dim": 1, "original_max_position_embeddings": 16})");
  EXPECT_EQ(rope.scaling(2), (Scaling{{1, 4}, 0, 1}));
  EXPECT_EQ(rope.rotary.original_length, 64);
}

TEST(ShippedScaling, RopeScalingHidesRopeParameters) {
  const std::string parameters = R"(, "rope_parameters": {"rope_theta": 500})";
  EXPECT_EQ(rope_of(parameters + R"(, "rope_scaling": null)").rotary.base, 500);
  EXPECT_EQ(rope_of(parameters + R"(, "rope_scaling": {})").rotary.base, 500);
  const std::string pasted = R"(, "rope_scaling": {"type": "linear", "factor": 2})";
  EXPECT_THAT([&] { rope_of(parameters + pasted); }, Refuses("be 10000 in place of 500"));
  EXPECT_THAT([&] { rope_of(parameters + pasted + R"(, "rope_theta": 7)"); },
              Refuses("be 7 in place of 500"));
  EXPECT_THAT([&] { rope_of(pasted + R"(, "rope_parameters": {"partial_rotary_factor": 0.5})"); },
              Refuses("partial_rotary_factor would be 1 in place of 0.5"));
  EXPECT_THAT(rope_of(parameters + pasted + R"(, "rope_theta": 500)").folded.factors, Each(2));
}

TEST(ShippedScaling, AKeyThatDoesNothingIsNamed) {
  EXPECT_EQ(rope_of(R"(, "rope_scaling": {"type": "linear", "factor": 2})").ignored_key, "");
  EXPECT_THAT(rope_of(R"(, "rope_scaling": {"factor": 2})").ignored_key,
              testing::HasSubstr(R"("rope_type" is missing)"));
}

TEST(ShippedScaling, ALongerOriginalLengthFoldsInWhatTheModelRunsThere) {
  const std::string lists = R"(, "rope_scaling": {"type": "longrope", "attention_factor": 1.5,
      "short_factor": [1, 2], "long_factor": [3, 4], "original_max_position_embeddings": )";
  RopeConfig switching = rope_of(lists + "8}");
  switching.set_original_length(4);
  EXPECT_EQ(switching.folded, (Scaling{{1, 2}, 0, 1}));
  switching.set_original_length(16);
  EXPECT_EQ(switching.folded, (Scaling{{3, 4}, 0, 1.5}));
  EXPECT_EQ(rope_of(lists + "16}").folded, (Scaling{{1, 2}, 0, 1.5}));
}

TEST(ShippedScaling, WhatIsNotImplementedIsRefused) {
  EXPECT_THAT([] { rope_of(R"(, "rope_theta": 1)"); }, Refuses("rope_theta is 1"));
  EXPECT_THAT([] { rope_of(R"(, "rope_scaling": "yarn")"); }, Refuses("expected a JSON object"));
}

TEST(ShippedScaling, ADialectsBaseCountsOnlyWhereNoPlaceHasOne) {
  EXPECT_EQ(rope_of("", {.base = 300}).rotary.base, 300);
  EXPECT_EQ(rope_of(R"(, "rope_theta": 400)", {.base = 300}).rotary.base, 400);
  EXPECT_EQ(rope_of(R"(, "rope_parameters": {"rope_theta": 500})", {.base = 300}).rotary.base, 500);
}

TEST(ShippedScaling, SettingsByLayerTypeHaveTheirOriginalLengthInside) {
  const std::string members = R"(, "original_max_position_embeddings": 4, "rope_scaling": {
      "rope_type": "longrope", "original_max_position_embeddings": 8, "short_factor": [1, 1],
      "long_factor": [2, 2]})";
  EXPECT_EQ(rope_of(members).rotary.original_length, 4);
  EXPECT_EQ(rope_of(members, {.local_base = 100}).rotary.original_length, 8);
}

TEST(ShippedScaling, OneDictIsRefusedWhereTransformersReadsOneForEachLayerType) {
  const std::string flat = R"(, "rope_parameters": {"rope_type": "linear", "factor": 2})";
  const std::string nested =
      R"(, "rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 2}})";
  EXPECT_THAT([&] { rope_of(flat, {.local_base = 100}); }, Refuses("ignores this dict"));
  EXPECT_THAT(rope_of(nested, {.local_base = 100}).folded.factors, ElementsAre(2, 2));
}

TEST(Settings, SlidingLayersHaveABaseOfTheirOwnAndNoScaling) {
  const auto local_base = [](const char* text) {
    const Json json = Json::parse(text);
    return parse_rope_settings(Fields(json, ""), {.local_base = 100, .local_base_key = "local"})
        .local_base;
  };
  EXPECT_EQ(local_base(R"({"rope_theta": 7})"), 100);
  EXPECT_EQ(local_base(R"({"local": 200})"), 200);
  EXPECT_EQ(local_base(R"({"local": 200, "rope_parameters": {"full_attention": {},
      "sliding_attention": {"rope_theta": 300}}})"),
            300);
  const char* scaled = R"({"rope_parameters": {"sliding_attention": {"rope_type": "yarn"}}})";
  EXPECT_THAT([&] { local_base(scaled); }, Refuses("a scaling of the sliding layers"));
}

TEST(ScalingOption, ClaimsTheLengthThatItsFactorOrItsFileNames) {
  const RopeConfig rope = rope_of(R"(, "rope_scaling": {"type": "su", "short_factor": [1, 1],
      "long_factor": [2, 2], "original_max_position_embeddings": 10})");
  const TempFolder folder;
  const auto of_file = [&](const char* json) {
    return parse_spec(folder.write("s.json", json), rope).claimed_length;
  };
  EXPECT_EQ(parse_spec("model", rope).claimed_length, 16);
  EXPECT_EQ(parse_spec("none", rope).claimed_length, 10);
  EXPECT_EQ(parse_spec("yarn:2.5", rope).claimed_length, 25);
  EXPECT_EQ(parse_spec("base:1e6", rope).claimed_length, std::nullopt);
  EXPECT_EQ(parse_spec("yarn:2+dca", rope).claimed_length, std::nullopt);
  EXPECT_EQ(of_file(R"({"type": "linear", "factor": 3})"), 30);
  EXPECT_EQ(of_file(R"({"type": "yarn", "factor": 3, "original_max_position_embeddings": 4})"), 12);
  EXPECT_EQ(of_file(R"({"rope_scaling": {"type": "linear", "factor": 3}})"), 30);
  EXPECT_EQ(of_file(R"({"model_type": "a", "text_config": {"max_position_embeddings": 77}})"), 77);
  EXPECT_EQ(of_file(R"({"type": "default"})"), std::nullopt);
}

TEST(ScalingOption, EachFormReplacesTheShippedScaling) {
  const RopeConfig rope = rope_of(R"(, "rope_scaling": {"type": "linear", "factor": 3})");
  EXPECT_THAT(parse_scaling("model", rope)(99).factors, ElementsAre(3, 3));
  EXPECT_THAT(parse_scaling("none", rope)(99).factors, ElementsAre(1, 1));
  EXPECT_THAT(parse_scaling("linear:2.5", rope)(99).factors, ElementsAre(2.5, 2.5));
  EXPECT_THAT(parse_scaling("ntk:2", rope)(99).factors, ElementsAre(1, 2));
  EXPECT_THAT(parse_scaling("dynamic:2", rope)(32).factors, ElementsAre(1, 3));
  EXPECT_THAT(parse_scaling("base:1e6", rope)(99).factors, ElementsAre(1, 10));
}

TEST(ScalingOption, AFormMayGoOnTopOfTheShippedScaling) {
  const RopeConfig rope = rope_of(R"(, "rope_scaling": {"type": "linear", "factor": 3})");
  EXPECT_THAT(parse_scaling("model+linear:2", rope)(99).factors, ElementsAre(6, 6));
  EXPECT_THAT(parse_scaling("model+ntk:2+dca", rope)(99).factors, ElementsAre(3, 6));
  EXPECT_EQ(parse_scaling("model+yarn:2", rope_of())(99), parse_scaling("yarn:2", rope_of())(99));
  EXPECT_EQ(parse_scaling("llama3:8", {.rotary = {64, 5e5, 8192}})(1),
            llama3_scaling({64, 5e5, 8192}, 8, 1, 4));
}

TEST(ScalingOption, SupportsNoMoreThanItsFactorsStretch) {
  const TempFolder folder;
  const auto supported = [](const std::string& spec) {
    return parse_spec(spec, rope_of()).supported_length;
  };
  EXPECT_EQ(supported("none"), 16);
  EXPECT_EQ(supported("yarn:4"), 64);
  EXPECT_EQ(supported("base:9e4"), 48);
  EXPECT_EQ(supported(folder.write("s.json", R"({"type": "longrope", "factor": 8,
      "short_factor": [1, 1], "long_factor": [1, 1], "max_position_embeddings": 128})")),
            16);
}

TEST(ScalingOption, ANumberMustBeWholeFiniteAndAtLeastOne) {
  for (const std::string number : {"", "4x", "1,5", "-2", "inf", "1e999"}) {
    EXPECT_THAT([&] { parse_scaling("yarn:" + number, rope_of()); }, Refuses("at least 1"));
  }
  EXPECT_THAT([] { parse_scaling("linear:1e39", rope_of()); }, Refuses("linear:1e39"));
}

TEST(ScalingFile, MayGiveStartTokensAndAnotherBase) {
  EXPECT_EQ(from_file(R"({"type": "linear", "factor": 2, "start_tokens": 4})")(99),
            (Scaling{{2, 2}, 4, 1}));
  EXPECT_EQ(from_file(R"({"rope_theta": 9e4, "rope_scaling": {"type": "linear", "factor": 2}})")(9),
            (Scaling{{2, 6}, 0, 1}));
}

TEST(ScalingFile, AnUnrelatedFileIsNotTakenForNoScaling) {
  EXPECT_THAT([] { from_file(R"({"factor": 2})"); }, Refuses(R"("rope_type" is missing)"));
}

TEST(ScalingFile, EveryUsualShapeGivesTheSameYarn) {
  const RopeConfig model{.rotary = {32, 1000, 256}, .max_positions = 256};
  const std::string yarn = R"("rope_type": "yarn", "factor": 4.0)";
  const std::string dict = "{" + yarn + R"(, "original_max_position_embeddings": 256})";
  for (const std::string& file : {
           dict,
           "{" + yarn + R"(, "mrope_section": [8, 12, 12], "low_freq_factor": null})",
           "{" + yarn + R"(, "max_position_embeddings": 1024})",
           std::string(R"({"type": "yarn", "max_position_embeddings": 1024})"),
           R"({"rope_scaling": )" + dict + "}",
           R"({"text_config": {"rope_parameters": )" + dict + "}}",
           R"({"max_position_embeddings": 1024, "text_config": {"rope_parameters": )" + dict + "}}",
       }) {
    EXPECT_EQ(from_file(file, model)(1024), yarn_scaling(model.rotary, 4)) << file;
  }
}

TEST(ScalingFile, NoKeyIsIgnoredInSilence) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"type": "yarn", "factor": 4, "beta_fats": 8})", R"(nearest is "beta_fast")"},
      {R"({"type": "linear", "factor": 4, "beta_fast": 8})", R"(linear does not read "beta_fast")"},
      {R"({"type": "default", "factor": 4})", R"(default does not read "factor")"},
      {R"({"type": "yarn"})", R"("factor" is missing)"},
      {R"({"type": "yarn", "original_max_position_embeddings": 16})", R"("factor" is missing)"},
      {R"({"rope_scaling": {"factor": 4}})", R"("rope_type" is missing)"},
      {R"({"max_position_embeddings": 64})", R"("rope_type" is missing)"},
      {R"({"type": "yarn", "factor": 4, "attn_factor": 2})", R"("attn_factor" asks for)"},
      {R"({"type": "su", "short_factor": [1, 1], "long_factor": [1, 2], "long_mscale": 2})",
       R"("long_mscale" asks for)"},
      {R"({"type": "linear", "factor": 4, "partial_rotary_factor": 0.5})", "the model's is 1"},
      {R"({"rope_scaling": {"type": "linear", "factor": 4}, "rope_teta": 9})",
       R"(nearest is "rope_theta")"},
      {R"({"rope_scaling": {"type": "linear", "factor": 4}, "text_config": {}})", "move it inside"},
  };
  for (const auto& one : cases)
    EXPECT_THAT([&] { from_file(one.first); }, Refuses(one.second)) << one.first;
}

TEST(ScalingFile, ADamagedOneIsRefusedOrGivesUsableFactors) {
  const Json sound = Json::parse(R"([{"type": "linear"}, {"type": "dynamic"},
      {"type": "yarn", "beta_fast": 4, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 2,
       "truncate": true, "attention_factor": null},
      {"type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4},
      {"type": "longrope", "short_factor": [1, 2], "long_factor": [3, 4]}])");
  const Json shared = Json::parse(R"({"factor": 4, "original_max_position_embeddings": 8,
      "rope_theta": 100, "start_tokens": 2})");
  const Json values = Json::parse(R"([null, 0, -1, 1, 4, 0.5, 1e-300, 1e300, "4", [], [1], {}])");
  const auto usable = [](float value) { return value > 0 && std::isfinite(value); };
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kTrials = 2000;
  for (int trial = 0; trial < kTrials; ++trial) {
    Json json = sound[random() % sound.size()];
    json.update(shared);
    *std::next(json.begin(), static_cast<int>(random() % json.size())) =
        values[random() % values.size()];
    try {
      const Scaling scaling = from_file(json.dump())(1000);
      ASSERT_THAT(scaling.factors, ElementsAre(testing::Truly(usable), testing::Truly(usable)))
          << json;
      ASSERT_TRUE(usable(scaling.attention_factor)) << json;
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kTrials);
}

}  // namespace
}  // namespace ropesearch
