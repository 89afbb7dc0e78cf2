// Which worker gets which pass, and what becomes of one that fails.
#include <atomic>
#include <latch>
#include <mutex>
#include <nlohmann/json.hpp>
#include <random>

#include "eval/bench/branches.h"
#include "eval/bench/shapes.h"
#include "search/run/scheduler.h"
#include "tests/kernels/host_device.h"
#include "tests/support/fixtures.h"
#include "tests/support/passes.h"

namespace ropesearch {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// A pass's one sum is its first token.
PassResult answer(const PassRequest& pass) {
  return {{static_cast<double>(pass.input.context.tokens[0])}};
}

class Dispatch : public testing::Test {
 protected:
  Dispatch() {
    for (Token token = 0; token < 6; ++token) inputs_.push_back({.context = {{token}}});
  }

  // It notes the first token of each pass that it takes.
  Worker noting(size_t number, bool has_own_device = true) {
    const auto run = [this, number](const PassRequest& pass) {
      const std::lock_guard lock(mutex_);
      taken_[number].push_back(pass.input.context.tokens[0]);
      return answer(pass);
    };
    return {"worker " + std::to_string(number), run, has_own_device};
  }

  Scheduler& open(std::vector<Worker> workers, const Pace& pace = {}) {
    const Notify note = [this](const std::string& line) { messages_.push_back(line); };
    return scheduler_.emplace(journal_, Executor{"kind", std::move(workers)},
                              Observer{.notify = note}, pace);
  }

  std::vector<PassView> passes(size_t first, size_t end, Affinity affinity = {}) const {
    std::vector<PassView> list;
    while (first < end) list.push_back({scaling_.data(), &inputs_[first++], affinity});
    return list;
  }

  std::vector<double> run(size_t first, size_t end, Affinity affinity = {}) {
    std::vector<double> sums;
    for (const PassResult& result : scheduler_->run("stage", passes(first, end, affinity)))
      sums.push_back(result.sums.at(0));
    return sums;
  }

  TempFolder folder_;
  Journal journal_{folder_.path() / "journal.log", [](const std::string&) {}};
  const std::vector<Scaling> scaling_ = {{{2}}};
  std::vector<PassInput> inputs_;
  std::mutex mutex_;
  std::array<std::vector<Token>, 3> taken_;
  std::vector<std::string> messages_;
  std::optional<Scheduler> scheduler_;
};

TEST_F(Dispatch, APassGoesToTheWorkerThatHoldsItsContext) {
  open({noting(0), noting(1), noting(2)});
  run(0, 3, {1, 1});
  run(3, 6, {5, 1});
  EXPECT_THAT(taken_, ElementsAre(IsEmpty(), ElementsAre(0, 1, 2), ElementsAre(3, 4, 5)));
}

TEST_F(Dispatch, IdleDevicesReadCopiesWhichAreRecordedOnce) {
  inputs_[4].context.kept_under = scaling_[0];
  open({noting(0, false), noting(1, false), noting(2)});
  run(4, 5, {0, 3});
  EXPECT_TRUE(scheduler_->finish());
  EXPECT_THAT(taken_, ElementsAre(ElementsAre(4), IsEmpty(), ElementsAre(4)));
  EXPECT_EQ(journal_.passes().at("stage"), 1);
}

TEST_F(Dispatch, AnExpectedPassRunsBesideOthersAndCountsOnlyOnceAskedFor) {
  std::latch ahead(2);
  const Worker waiting{"waiting", [&](const PassRequest& pass) {
                         ahead.wait();
                         return answer(pass);
                       }};
  const Worker idle{"idle", [&, note = noting(1).run](const PassRequest& pass) {
                      note(pass);
                      ahead.count_down();
                      return answer(pass);
                    }};
  open({waiting, idle}).expect(passes(1, 3));
  run(0, 1);
  EXPECT_EQ(journal_.passes().at("stage"), 1);
  EXPECT_THAT(run(1, 2), ElementsAre(1));
  EXPECT_EQ(journal_.passes().at("stage"), 2);
  EXPECT_TRUE(scheduler_->finish());
  EXPECT_THAT(taken_[1], ElementsAre(1, 2));
}

TEST_F(Dispatch, NothingIsRunAheadOnSharedThreads) {
  open({noting(0, false), noting(1, false)}).expect(passes(1, 6));
  run(0, 1);
  EXPECT_THAT(taken_, ElementsAre(ElementsAre(0), IsEmpty(), IsEmpty()));
}

TEST_F(Dispatch, AStuckWorkersPassesGoToAnotherAndItIsLeftBehind) {
  const auto freed = std::make_shared<std::latch>(1);
  const Worker stuck{"the stuck one", [freed](const PassRequest&) {
                       freed->wait();
                       return PassResult{{-1}};
                     }};
  open({stuck, noting(1)}, {.pass_timeout = 0.3});
  EXPECT_THAT(run(0, 3, {0, 1}), ElementsAre(0, 1, 2));
  EXPECT_THAT(messages_, ElementsAre(HasSubstr("the stuck one has not finished")));
  EXPECT_FALSE(scheduler_->finish());
  freed->count_down();
  EXPECT_THAT(run(3, 6), ElementsAre(3, 4, 5));
}

TEST_F(Dispatch, ASlowWorkerIsOvertakenLongBeforeItsTimeIsUp) {
  const auto freed = std::make_shared<std::latch>(1);
  const Worker slow{"slow", [freed](const PassRequest& pass) {
                      freed->wait();
                      return answer(pass);
                    }};
  open({slow, noting(1)}, {.pass_timeout = 3600});
  EXPECT_THAT(run(0, 2), ElementsAre(0, 1));
  EXPECT_THAT(taken_[1], UnorderedElementsAre(0, 1));
  EXPECT_THAT(messages_, IsEmpty());
  freed->count_down();
}

Worker failing(const std::string& name) {
  return {name, [](const PassRequest&) -> PassResult { throw std::runtime_error("Xid 79"); }};
}

TEST_F(Dispatch, AFailedWorkerIsLeftOut) {
  open({failing("the broken one"), noting(1)});
  EXPECT_THAT(run(0, 3), ElementsAre(0, 1, 2));
  EXPECT_THAT(messages_, ElementsAre(HasSubstr("the broken one failed: Xid 79")));
}

TEST_F(Dispatch, APassThatTwoWorkersFailOnEndsTheJob) {
  open({failing("one"), failing("two"), noting(2)});
  EXPECT_THAT([&] { run(0, 1); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("two failed: Xid 79")));
  EXPECT_THAT(taken_[2], IsEmpty());
}

TEST_F(Dispatch, EveryPassIsAnsweredAndRecordedOnceWhateverIsAskedOrExpected) {
  std::mt19937 random(5);
  inputs_.clear();
  for (Token token = 0; token < 300; ++token) {
    inputs_.push_back({.context = {{token}}});
    if (token % 3 == 0) inputs_.back().context.kept_under = scaling_[0];
  }
  open({noting(0, false), failing("broken"), noting(1), noting(2)});
  std::set<size_t> asked;
  for (int round = 0; round < 80; ++round) {
    const size_t ahead = random() % 290;
    scheduler_->expect(passes(ahead, ahead + random() % 10));
    const size_t first = round % 2 == 0 ? ahead : random() % 290;
    const Affinity affinity{static_cast<int64_t>(random() % 9), static_cast<int64_t>(random() % 4)};
    const std::vector<double> sums = run(first, first + random() % 10, affinity);
    for (size_t i = 0; i < sums.size(); ++i) {
      ASSERT_EQ(sums[i], static_cast<double>(first + i));
      asked.insert(first + i);
    }
  }
  EXPECT_EQ(journal_.passes().at("stage"), static_cast<double>(asked.size()));
  EXPECT_TRUE(scheduler_->finish());
}

TEST(TwoSimulatedDevices, GiveTheBitsOfOne) {
  Json shape = shape_config("smollm2-135m");
  shape.update({{"vocab_size", 97},
                {"hidden_size", 32},
                {"intermediate_size", 48},
                {"num_hidden_layers", 2},
                {"num_attention_heads", 2},
                {"num_key_value_heads", 1},
                {"head_dim", 16}});
  const Model model = random_model(parse_config(shape, "small"), 0);
  const Rotary& rotary = model.config.rope.rotary;
  const std::vector<Scaling> scalings = {yarn_scaling(rotary, 2), linear_scaling(rotary, 3)};
  std::mt19937 random(1);
  const PassInput whole = with_branches(random_tokens(model.config, 70, 0), 3, random);
  const PassInput kept = kept_under(whole, scalings[0]);
  const PassInput reading{.context = kept.context};
  const PassInput step = with_gradient(kept, no_scaling(rotary));
  PassLimits limits;
  for (const PassInput* input : {&whole, &kept, &step}) limits.cover(*input);

  const auto results_on = [&](int count) {
    std::vector<std::shared_ptr<cuda::HostDevice>> devices;
    const auto open = [&](int) { return devices.emplace_back(new cuda::HostDevice); };
    const auto find = [&] { return cuda::Gpus{.count = count, .open = open}; };
    const Notify quiet = [](const std::string&) {};
    const Workers workers(model, {.device = {.find = find}}, limits, count, quiet);
    for (const auto& device : devices) device->trace.clear();
    const TempFolder folder;
    Journal journal(folder.path() / "journal.log", quiet);
    Scheduler scheduler(journal, make_executor(workers), {}, {.pass_seconds = 3600});
    scheduler.run("stage", {scalings.data(), 1}, {&reading}, {0, 2});
    std::vector<std::pair<std::vector<BranchResult>, Gradient>> found;
    for (const auto& row : scheduler.run("stage", scalings, {&whole, &kept, &step})) {
      for (const PassResult& result : row) found.emplace_back(result.branches, result.gradient);
    }
    scheduler.finish();
    for (const auto& device : devices) EXPECT_THAT(device->trace, HasSubstr("kd"));
    return found;
  };
  const auto alone = results_on(1);
  EXPECT_FALSE(alone[2].second.factors.empty());
  EXPECT_TRUE(alone == results_on(2));
}

}  // namespace
}  // namespace ropesearch
