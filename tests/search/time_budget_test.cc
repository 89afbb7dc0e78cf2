// Plans for a time, on speeds that are given.
#include "search/stages/time_budget.h"

#include <random>
#include <regex>

#include "search/stages/verdict.h"
#include "tests/support/fixtures.h"

namespace ropesearch {
namespace {

class TimePlan : public testing::Test {
 protected:
  const Rotary rotary_{64, 500000, 8192};
  const Extension extension_{.rotary = rotary_,
                             .target_length = 32768,
                             .folded = no_scaling(rotary_),
                             .windows = {{8192, no_scaling(rotary_)}},
                             .heads = 4,
                             .gains = {{QueryGains::each_head, true}}};
  const Settings settings_{};
  const Workload work_{
      settings_,
      extension_,
      Method::gradients,
      Costs({.full_layers = 32, .attention_width = 8192, .active_parameters = 7e9}, 0, 32768),
      {1000, 1000, 20}};
};

TEST_F(TimePlan, LeavesTimeForAVerdictAndWastesLittle) {
  std::mt19937 random(2);
  const auto between = [&](double least, double most) {
    return std::uniform_real_distribution(least, most)(random);
  };
  for (int trial = 0; trial < 20; ++trial) {
    const Speeds speeds{between(0.1, 20), between(1, 4), between(1, 4)};
    const TimeRequest request{speeds.pass_seconds * between(100, 2000), 3 * speeds.pass_seconds, 7,
                              100};
    const TimeBudget plan = plan_time(work_, request, speeds);
    const double searching = search_seconds(work_, plan.evaluations, speeds);
    const double judging = plan.passes_left(7 + searching);
    EXPECT_GE(judging, verdict_passes(work_, 1, INFINITY));
    EXPECT_GT(searching, 0.4 * request.seconds);
    EXPECT_THAT(request.spent + searching + judging * speeds.pass_seconds,
                testing::AllOf(testing::Gt(0.85 * request.seconds), testing::Lt(request.seconds)));
  }
}

TEST_F(TimePlan, SlowerStepsBuyFewerAndMoreDevicesMore) {
  const auto evaluations = [&](const Speeds& speeds) {
    return plan_time(work_, {1800, 10, 0, 100}, speeds).evaluations;
  };
  EXPECT_LT(evaluations({5, 3, 3}), evaluations({5}));
  EXPECT_GT(evaluations({5, 1, 1, 8}), evaluations({5}));
}

TEST_F(TimePlan, TooLittleTimeIsRefusedWithATimeThatIsNot) {
  const Speeds speeds{2, 2, 2};
  std::string message;
  try {
    plan_time(work_, {20, 5, 0, 100}, speeds);
  } catch (const InputError& error) {
    message = error.what();
  }
  std::smatch least;
  ASSERT_TRUE(std::regex_search(message, least, std::regex(R"(at least (\d+)s)"))) << message;
  EXPECT_NO_THROW(plan_time(work_, {std::stod(least[1]), 5, 0, 100}, speeds));
  EXPECT_THAT(
      [&] {
        plan_time(work_, {0.8 * std::stod(least[1]), 5, 0, 100}, speeds);
      },
      Refuses("too little"));
}

}  // namespace
}  // namespace ropesearch
