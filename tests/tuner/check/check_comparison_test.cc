#include <cmath>
#include <random>

#include "base/strings.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/check/answers.h"
#include "tuner/check/comparison.h"

namespace shakedown {
namespace {

// The reruns are scripted, so no clock decides anything.
class RecordComparison : public testing::Test {
 protected:
  std::string Failures() {
    const auto next_time = [&] { return times.at(timed++); };
    findings =
        CompareWithRecord(recorded, now, tolerances,
                          {.perturbed = [&] { return perturbed; }, .step_seconds = next_time});
    return Join(findings.failures);
  }

  Observation recorded{.hashes = {{"weights", "1"}},
                       .plan = {2, 1000, 5000, 64},
                       .run = RunFigures{1, 3, {.losses = {3, 2, 1}}, "here", 1200, 0.010}};
  Observation now = recorded;
  RunFigures& run = now.run.value();
  Answers perturbed = run.answers;
  std::vector<double> times;
  size_t timed = 0;
  Tolerances tolerances{.max_slowdown = 0.25};
  Findings findings;
};

TEST_F(RecordComparison, ASlowdownCountsOnlyIfEveryMeasurementShowsIt) {
  run.step_seconds = 0.012;
  EXPECT_EQ(Failures(), "");
  EXPECT_EQ(timed, 0U);

  run.step_seconds = 0.030;
  times = {0.020, 0.011};
  EXPECT_EQ(Failures(), "");
  EXPECT_EQ(timed, 2U);

  times.insert(times.end(), {0.020, 0.013, 0.015, 0.020});
  EXPECT_TRUE(Contains(Failures(), "took 10.0 ms and now takes 13.0 ms at best in 5 runs"));
}

TEST_F(RecordComparison, SpeedAndWorkspaceAreJudgedOnlyOnTheSameMachine) {
  run.peak_bytes += 64;
  EXPECT_TRUE(Contains(Failures(), "workspace grew from 1200 to 1264 bytes"));
  run.step_seconds = 1;
  run.machine = "elsewhere";
  EXPECT_EQ(Failures(), "");
  EXPECT_EQ(Join(findings.notes), "speed is not compared, as it was recorded on here");
}

TEST_F(RecordComparison, ThePlanMayShrinkButNotGrow) {
  now.plan = {2, 999, 4000, 0};
  EXPECT_EQ(Failures(), "");
  EXPECT_EQ(findings.notes.size(), 3U);
  now.plan = {2, 1001, 5001, 65};
  EXPECT_TRUE(Contains(Failures(), "planned memory grew from 1000 to 1001 bytes (+0.1%)"));
  EXPECT_EQ(findings.failures.size(), 3U);
  tolerances.max_growth = 0.01;
  EXPECT_EQ(Failures(), "collective traffic grew from 64 to 65 bytes (+1.56%)");
}

TEST_F(RecordComparison, RoundingIsAllowedForOnlyWhileTheFilesAreTheSame) {
  run.answers.losses = perturbed.losses = {3, 2.0001, 1.01};
  EXPECT_TRUE(Contains(Failures(), "the loss of step 2 was 1 and is now 1.01"));
  perturbed.losses[2] = 1.012;
  EXPECT_EQ(Failures(), "");
  EXPECT_TRUE(Contains(Join(findings.notes), "from the loss of step 2 on it is beyond --rtol"));
  now.hashes["weights"] = "2";
  EXPECT_TRUE(Contains(Failures(), "the loss of step 2"));
}

TEST_F(RecordComparison, ANaNOrAMissingNumberNeverPasses) {
  run.answers.losses[1] = perturbed.losses[1] = std::nan("");
  tolerances.rtol = 1e30;
  EXPECT_TRUE(Contains(Failures(), "the loss of step 1"));
  run.answers.losses.clear();
  EXPECT_EQ(Failures(), "it gave 3 losses and now gives 0");
  EXPECT_ERROR(kPreconditionNotMet, "element 1 of output y is nan",
               Summarize("y", Floats({2}, {1, std::nan("")})));
}

double RecordDistance(const HostTensor& recorded, const HostTensor& now) {
  return Deviations({.outputs = {{"y", Summarize("y", recorded)}}},
                    {.outputs = {{"y", Summarize("y", now)}}})
      .at(0)
      .relative;
}

TEST(OutputSummaries, SmallProbabilitiesCountAndCancelledSumsDoNot) {
  EXPECT_NEAR(RecordDistance(Floats({2}, {1, 1e-9}), Floats({2}, {1, 2e-9})), 1, 1e-6);
  EXPECT_LT(RecordDistance(Floats({2}, {-1, 1e-9}), Floats({2}, {-1, 2e-9})), 1e-8);
  const TensorType ids{DType::kInt64, {1}};
  EXPECT_EQ(RecordDistance(Tensor(ids, {1e12}), Tensor(ids, {1e12 + 1})), INFINITY);
}

TEST(OutputSummaries, ShowAnyOneElementChangedOrTwoSwappedButNoRounding) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto count = static_cast<int64_t>(2 + random() % 2000);
    HostTensor recorded = RandomTensor({DType::kFloat32, {count}}, seed);
    const size_t one = random() % count;
    const size_t other = (one + 1 + random() % (count - 1)) % count;
    recorded.As<float>()[one] = 2;

    HostTensor now = recorded;
    for (float& element : now.As<float>()) element *= random() % 2 == 0 ? 1 + 1e-6F : 1 - 1e-6F;
    EXPECT_LT(RecordDistance(recorded, now), 1e-5) << seed;
    std::swap(now.As<float>()[one], now.As<float>()[other]);
    EXPECT_GT(RecordDistance(recorded, now), 1e-4) << seed;
    now = recorded;
    now.As<float>()[other] += 0.1F;
    EXPECT_GT(RecordDistance(recorded, now), 1e-4) << seed;
  }
}

TEST(CheckRecords, NamesAreSpelledSoThatAnyFormatHoldsThem) {
  EXPECT_EQ(Printable("la nuit \"dernière\" 模型"), "la nuit \"dernière\" 模型");
  EXPECT_EQ(Printable("a\n\x1b[0m\xff b"), R"(a\n\x1b[0m\xff b)");
  EXPECT_EQ(Printable("caf\xe9"), R"(caf\xe9)");
}

}  // namespace
}  // namespace shakedown
