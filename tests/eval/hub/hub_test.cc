#include "eval/hub/hub.h"

#include <cstdlib>
#include <thread>

#include "eval/hub/retry.h"
#include "tests/eval/hub/mock_hub.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::ThrowsMessage;

constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

auto AllCarry(const std::string& authorization) {
  return AllOf(Not(IsEmpty()), Each(Field(&HttpRequest::authorization, authorization)));
}

class Hub : public testing::Test {
 protected:
  Hub() {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH",
                             "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN"}) {
      unsetenv(name);
    }
    setenv("HF_HOME", home_.path().c_str(), 1);
    setenv("HF_ENDPOINT", (hub_.server.url() + "/").c_str(), 1);
    setenv("no_proxy", "*", 1);
  }

  static fs::path resolve(const std::string& name = "owner/model") {
    return resolve_model(name, ModelFiles::all, {});
  }

  static void expect_refusal(const std::string& message, const std::string& name = "owner/model") {
    EXPECT_THAT([&] { resolve(name); }, Refuses(message));
  }

  void expect_whole_weights() { EXPECT_EQ(read_bytes(resolve() / kWeights), hub_.files[kWeights]); }

  void shard(const std::string& second) {
    hub_.files.erase(kWeights);
    hub_.files["one.safetensors"] = "first";
    hub_.files["two.safetensors"] = "second";
    hub_.files["stray.safetensors"] = "stray";
    hub_.files[kIndex] = R"({"weight_map": {"a": "one.safetensors", "b": )" + second + "}}";
  }

  TempFolder home_;
  fs::path cached_ = home_.path() / "hub/models--owner--model";
  MockHub hub_;
};

TEST_F(Hub, ReturnsAFolderAsItIs) {
  EXPECT_EQ(resolve(home_.path()), home_.path());
  EXPECT_THAT(hub_.server.take_requests(), IsEmpty());
}

TEST_F(Hub, DownloadsIntoTheSharedLayout) {
  const fs::path snapshot = resolve();
  EXPECT_EQ(snapshot, cached_ / "snapshots/c0ffee");
  EXPECT_EQ(read_bytes(cached_ / "refs/main"), "c0ffee");
  for (const auto& [name, bytes] : hub_.files) {
    EXPECT_EQ(read_bytes(snapshot / name), bytes);
    EXPECT_EQ(fs::read_symlink(snapshot / name), "../../blobs/etag-" + name);
  }
}

TEST_F(Hub, ReportsProgressUpToTheWholeFile) {
  std::map<std::string, std::pair<int64_t, int64_t>> last;
  resolve_model("owner/model", ModelFiles::all,
                {[&](const std::string& file, int64_t done, int64_t total) {
                  last[file] = {done, total};
                }});
  EXPECT_THAT(last, SizeIs(3));
  EXPECT_THAT(last[kWeights], testing::Pair(20, 20));
}

TEST_F(Hub, LeavesTheWeightsWhenOnlyTheTokenizerIsWanted) {
  hub_.files["tokenizer_config.json"] = "its config";
  const fs::path snapshot = resolve_model("owner/model", ModelFiles::tokenizer, {});
  EXPECT_EQ(read_bytes(snapshot / "tokenizer_config.json"), "its config");
  EXPECT_FALSE(fs::exists(snapshot / kWeights));
}

TEST_F(Hub, UsesACompleteCopyWithoutTheNetwork) {
  shard(R"("two.safetensors")");
  const fs::path snapshot = resolve();
  hub_.server.take_requests();
  hub_.main = "newer";
  EXPECT_EQ(resolve(), snapshot);
  EXPECT_THAT(hub_.server.take_requests(), IsEmpty());
}

TEST_F(Hub, NeverMixesTwoCommits) {
  resolve_model("owner/model", ModelFiles::tokenizer, {});
  hub_.main = "newer";
  expect_refusal("no longer has the cached commit c0ffee");
}

TEST_F(Hub, TakesTheShardsThatTheIndexNames) {
  shard(R"("two.safetensors")");
  const fs::path snapshot = resolve();
  EXPECT_EQ(read_bytes(snapshot / "one.safetensors"), "first");
  EXPECT_EQ(read_bytes(snapshot / "two.safetensors"), "second");
  EXPECT_FALSE(fs::exists(snapshot / "stray.safetensors"));
}

TEST_F(Hub, RefusesAShardNameThatLeavesTheSnapshot) {
  for (const std::string name :
       {R"("../x.safetensors")", R"("/x.safetensors")", R"("w/../../x.safetensors")",
        R"("x?y=.safetensors")", R"("config.json")", "7"}) {
    fs::remove_all(cached_);
    shard(name);
    expect_refusal("found the shard " + name);
  }
  EXPECT_THAT(hub_.storage.take_requests(), IsEmpty());
}

TEST_F(Hub, RefusesAnEtagOrCommitThatLeavesTheCache) {
  hub_.etag_prefix = "../";
  expect_refusal("no usable size, ETag");
  hub_.etag_prefix = "";
  hub_.main = "..";
  expect_refusal("no usable size, ETag");
  EXPECT_TRUE(fs::is_empty(home_.path()));
}

TEST_F(Hub, OfflineUsesOnlyTheCache) {
  setenv("HF_HUB_OFFLINE", "True", 1);
  expect_refusal("unset HF_HUB_OFFLINE");
  home_.write("elsewhere/models--owner--model/refs/main", "abc");
  for (const auto& file : hub_.files) {
    home_.write("elsewhere/models--owner--model/snapshots/abc/" + file.first, "copied");
  }
  setenv("HF_HUB_CACHE", (home_.path() / "elsewhere").c_str(), 1);
  EXPECT_EQ(read_bytes(resolve() / kWeights), "copied");
  EXPECT_THAT(hub_.server.take_requests(), IsEmpty());
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  hub_.required_token = "secret";
  expect_refusal("the model is gated");
  hub_.server.take_requests();
  home_.write("token", "overridden");
  setenv("HF_TOKEN", "secret", 1);
  resolve();
  EXPECT_THAT(hub_.server.take_requests(), AllCarry("Bearer secret"));
  EXPECT_THAT(hub_.storage.take_requests(), AllCarry(""));
}

TEST_F(Hub, ReadsTheTokenFile) {
  home_.write("token", "stored\r\n");
  resolve();
  EXPECT_THAT(hub_.server.take_requests(), AllCarry("Bearer stored"));
}

TEST_F(Hub, DoesNotAskTheHubAboutAMistypedPath) {
  for (const char* path : {"./model", "models/a/b", "owner/model/", "owner--model", ""}) {
    expect_refusal("No such file or directory; expected a model's folder", path);
  }
  expect_refusal("found a file", home_.write("model.gguf", ""));
  EXPECT_THAT(hub_.server.take_requests(), IsEmpty());
}

TEST_F(Hub, NamesAnUnknownModelAndMissingWeights) {
  expect_refusal("--model owner/typo: not a folder, and " + hub_.server.url(), "owner/typo");
  EXPECT_TRUE(fs::is_empty(home_.path()));
  hub_.files.erase(kWeights);
  expect_refusal("has no model.safetensors");
}

TEST_F(Hub, NamesAServerThatDoesNotAnswer) {
  const HttpServer silent([](const HttpRequest&) { return ""; });
  setenv("HF_ENDPOINT", silent.url().c_str(), 1);
  expect_refusal("cannot be fetched from " + silent.url());
}

TEST_F(Hub, NamesACacheThatCannotBeWritten) {
  home_.write("hub", "a file");
  expect_refusal("Set HF_HOME");
}

TEST_F(Hub, CarriesOnOverDroppedConnections) {
  hub_.bytes_per_reply = 3;
  expect_whole_weights();
}

TEST_F(Hub, KeepsACutDownloadOutOfTheSnapshotAndResumesIt) {
  hub_.last_byte_served = 8;
  EXPECT_THAT([] { resolve(); }, ThrowsMessage<std::runtime_error>(HasSubstr("cut at 8 of 20")));
  EXPECT_FALSE(fs::exists(cached_ / "snapshots/c0ffee" / kWeights));
  hub_.storage.take_requests();
  hub_.last_byte_served = 20;
  expect_whole_weights();
  EXPECT_EQ(hub_.storage.take_requests().at(0).range_start, 8);
}

TEST_F(Hub, StartsAgainWhereRangesAreNotServed) {
  home_.write("hub/models--owner--model/blobs/etag-model.safetensors.incomplete", "01234");
  hub_.honours_ranges = false;
  expect_whole_weights();
}

TEST_F(Hub, RefusesMoreBytesThanAnnounced) {
  hub_.surplus = "more";
  EXPECT_THAT([] { resolve(); }, ThrowsMessage<std::runtime_error>(HasSubstr("more than the 20")));
  hub_.surplus = "";
  expect_whole_weights();
}

TEST_F(Hub, TakesShardsInASubfolder) {
  shard(R"("w/two.safetensors")");
  hub_.files["w/two.safetensors"] = "second";
  EXPECT_EQ(read_bytes(resolve() / "w/two.safetensors"), "second");
}

TEST_F(Hub, ReadsTheOlderVariableOfTheToken) {
  setenv("HUGGING_FACE_HUB_TOKEN", "older", 1);
  resolve();
  EXPECT_THAT(hub_.server.take_requests(), AllCarry("Bearer older"));
}

TEST(Retry, WaitsAsLongAsTheServerAsksAndAtLeastABackOff) {
  EXPECT_EQ(hub::seconds_to_wait({}, 4), 8 * hub::seconds_to_wait({}, 1));
  EXPECT_EQ(hub::seconds_to_wait({.retry_after = 7}, 1), 7);
  EXPECT_EQ(hub::seconds_to_wait({.headers = {{"ratelimit", R"("api";r=0;t=55)"}}}, 1), 55);
  EXPECT_LT(hub::seconds_to_wait({.headers = {{"ratelimit", R"("api";r=9;t=55)"}}}, 1), 1);
  EXPECT_FALSE(hub::wait_to_retry({.retry_after = 86400}, 1, {}));
  EXPECT_FALSE(hub::wait_to_retry({}, 5, {}));
}

TEST_F(Hub, RestoresABlobThatWasDeleted) {
  fs::remove(fs::canonical(resolve() / kWeights));
  expect_whole_weights();
}

TEST_F(Hub, TwoCallersShareOneDownload) {
  std::thread other([] { EXPECT_NO_THROW(resolve()); });
  EXPECT_NO_THROW(resolve());
  other.join();
  EXPECT_THAT(hub_.storage.take_requests(), SizeIs(1));
}

TEST_F(Hub, APasswordInTheEndpointIsMasked) {
  const std::string host = hub_.server.url().substr(std::string_view("http://").size());
  setenv("HF_ENDPOINT", ("http://me:s3cret@" + host).c_str(), 1);
  EXPECT_THAT(
      [] { resolve("owner/typo"); },
      ThrowsMessage<InputError>(AllOf(HasSubstr("http://***@" + host), Not(HasSubstr("s3cret")))));
}

}  // namespace
}  // namespace ropesearch
