// Reading config.json and safetensors files.
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "eval/model/checkpoint.h"
#include "eval/model/fingerprint.h"
#include "eval/model/model.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

constexpr const char* kConfig = R"({"model_type": "llama", "vocab_size": 5, "hidden_size": 32,
    "intermediate_size": 3, "num_hidden_layers": 1, "num_attention_heads": 4,
    "max_position_embeddings": 16})";

std::string safetensors(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

// A file whose one tensor is a bf16 vector of one element.
std::string one_tensor(const std::string& name, const std::string& two_bytes) {
  return safetensors(
      "{\"" + name + R"(": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}})", two_bytes);
}

std::string bytes_of(const Weight& weight) {
  return {reinterpret_cast<const char*>(weight.data), static_cast<size_t>(weight.bytes())};
}

Json config_with(const char* changes) {
  Json json = Json::parse(kConfig);
  json.update(Json::parse(changes));
  return json;
}

class Weights : public testing::Test {
 protected:
  Checkpoint open(const std::string& file) const {
    folder_.write("model.safetensors", file);
    return Checkpoint(folder_.path());
  }

  // Writes all tensors that `stored` implies, as zeros but for the file's last byte.
  Model load(const char* config, const char* stored, char last = 0) const {
    Json header;
    int64_t end = 0;
    gather_weights(parse_config(config_with(stored), ""), [&](const auto& name, const auto& shape) {
      const int64_t bytes = 4 * shape[0] * (shape.size() == 2 ? shape[1] : 1);
      header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {end, end + bytes}}};
      end += bytes;
      return Weight{};
    });
    folder_.write("config.json", config_with(config).dump());
    folder_.write("model.safetensors", safetensors(header.dump(), std::string(end - 1, 0) + last));
    return load_model(folder_.path());
  }

  TempFolder folder_;
};

TEST(Config, AbsentKeysTakeTransformersDefaults) {
  const ModelConfig config = parse_config(Json::parse(kConfig), "");
  EXPECT_EQ(config.attention.kv_heads, 4);
  EXPECT_EQ(config.attention.head_dim, 8);
  EXPECT_EQ(config.norm_epsilon, 1e-6F);
  EXPECT_EQ(config.rope.rotary.base, 10000);
  EXPECT_FALSE(config.tied_embeddings);
}

TEST(Config, AnExplicitHeadDimWins) {
  const ModelConfig config = parse_config(config_with(R"({"head_dim": 16})"), "");
  EXPECT_EQ(config.rope.rotary.pairs, 8);
  EXPECT_EQ(config.attention.scale, 0.25F);
  EXPECT_THAT([] { parse_config(config_with(R"({"head_dim": 7})"), ""); }, Refuses("an even"));
}

TEST_F(Weights, AnUntiedModelNeedsItsHead) {
  const char* tied = R"({"tie_word_embeddings": true})";
  const Model model = load(tied, tied);
  EXPECT_EQ(model.weights.shared[kHead].data, model.weights.shared[kEmbedding].data);
  EXPECT_THAT([&] { load("{}", tied); }, Refuses("no tensor lm_head.weight"));
}

TEST_F(Weights, TheFingerprintFollowsWhatChangesALoss) {
  const std::string plain = fingerprint(load("{}", "{}"));
  EXPECT_EQ(fingerprint(load(R"({"transformers_version": "9"})", "{}")), plain);
  EXPECT_NE(fingerprint(load("{}", "{}", 1)), plain);
  EXPECT_NE(fingerprint(load(R"({"rope_theta": 500})", "{}")), plain);
  EXPECT_NE(fingerprint(load(R"({"rms_norm_eps": 1e-5})", "{}")), plain);
  EXPECT_NE(fingerprint(load(R"({"num_attention_heads": 2})", "{}")), plain);
  EXPECT_NE(fingerprint(load(R"({"hidden_act": "gelu"})", "{}")), plain);
  EXPECT_NE(fingerprint(load(R"({"model_type": "mistral", "sliding_window": 4})", "{}")), plain);
}

TEST_F(Weights, AHeaderOfAnyLengthLeavesTheValuesExact) {
  const std::string header = R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})";
  for (size_t padding = 0; padding < 8; ++padding) {
    const Checkpoint checkpoint = open(safetensors(header + std::string(padding, ' '), "abcdefgh"));
    EXPECT_EQ(bytes_of(checkpoint.get("w", {2})), "abcdefgh");
  }
}

TEST_F(Weights, TheIndexDecidesBetweenShards) {
  folder_.write("a.safetensors", one_tensor("w", "aa"));
  folder_.write("b.safetensors", one_tensor("w", "bb"));
  folder_.write("stray.safetensors", "damaged");
  folder_.write("model.safetensors.index.json",
                R"({"weight_map": {"v": "a.safetensors", "w": "b.safetensors"}})");
  const Checkpoint checkpoint(folder_.path());
  EXPECT_EQ(bytes_of(checkpoint.get("w", {1})), "bb");
  EXPECT_FALSE(checkpoint.has("v"));
}

// As in transformers: saving a model unsharded can leave an earlier save's index behind.
TEST_F(Weights, ASingleFileWinsOverAnIndex) {
  folder_.write("a.safetensors", one_tensor("w", "aa"));
  folder_.write("model.safetensors.index.json", R"({"weight_map": {"w": "a.safetensors"}})");
  EXPECT_EQ(bytes_of(open(one_tensor("w", "bb")).get("w", {1})), "bb");
}

TEST_F(Weights, AShapeMustFitItsBytes) {
  const Checkpoint checkpoint = open(safetensors(
      R"({"__metadata__": {"format": "pt"},
          "big": {"dtype": "F32", "shape": [1000, 1000], "data_offsets": [0, 4]},
          "int": {"dtype": "I8", "shape": [4], "data_offsets": [0, 4]}})",
      "abcd"));
  EXPECT_THAT([&] { checkpoint.get("big", {1000, 1000}); }, Refuses("big: 4 bytes do not hold"));
  EXPECT_THAT([&] { checkpoint.get("int", {4}); }, Refuses("int: its dtype is I8"));
}

TEST_F(Weights, EveryCutOfAFileIsReportedAsOne) {
  const std::string file = one_tensor("w", "ab");
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_THAT([&] { open(file.substr(0, size)); }, Refuses("cut short")) << size;
  }
}

TEST_F(Weights, ADamagedHeaderIsRefusedOrPointsInsideTheData) {
  const std::string data = "0123456789abcdef";
  const std::string file =
      safetensors(R"({"w": {"dtype": "F16", "shape": [2, 2], "data_offsets": [ 4, 12]}})", data);
  const std::string_view letters("0123456789-.e,:[]{}\" \0\xFF", 23);
  std::mt19937 random(1);
  int loaded = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string damaged = file;
    damaged[random() % (file.size() - data.size())] = letters[random() % letters.size()];
    try {
      ASSERT_THAT(data, testing::HasSubstr(bytes_of(open(damaged).get("w", {2, 2})))) << damaged;
      ++loaded;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::HasSubstr(folder_.path()));
    }
  }
  EXPECT_GT(loaded, 0);
}

}  // namespace
}  // namespace ropesearch
