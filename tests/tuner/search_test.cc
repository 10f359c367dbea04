#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "tests/support/assertions.h"
#include "tuner/report/framework_exports.h"
#include "tuner/report/html_report.h"
#include "tuner/report/ranking_text.h"
#include "tuner/search/equality.h"
#include "tuner/search/layouts.h"
#include "tuner/search/space.h"

namespace shakedown {
namespace {

TEST(Intervals, AgreeWithStudentsTable) {
  // t(0.975, 4) is 2.776, and the standard error of 1 to 5 is the root of a half.
  const Interval interval = IntervalOfMean({1, 2, 3, 4, 5});
  EXPECT_TRUE(Close({interval.low, interval.mean, interval.high},
                    {3 - 2.776 * std::sqrt(0.5), 3, 3 + 2.776 * std::sqrt(0.5)}, 1e-3, 0));
}

TEST(Intervals, HoldTheTrueSpeedAboutNineteenTimesInTwenty) {
  std::mt19937 random(1);
  std::normal_distribution<double> seconds(1, 0.1);
  int held = 0;
  for (int i = 0; i < 400; ++i) {
    Candidate candidate{
        .runs = {2, TrialResult{.step_seconds = std::vector<double>(12), .batch_size = 8}}};
    for (TrialResult& run : candidate.runs)
      std::ranges::generate(run.step_seconds, [&] { return seconds(random); });
    held += candidate.Speed().low < 8 && 8 < candidate.Speed().high ? 1 : 0;
  }
  EXPECT_NEAR(held, 380, 14);
}

TEST(Intervals, LeaveOutDisturbedSteps) {
  const Candidate candidate{
      .runs = {TrialResult{.step_seconds = {9, 7, 2, 2, 2, 2, 2, 2}, .batch_size = 8}}};
  EXPECT_EQ(candidate.Speed().mean, 4);
}

TEST(Equality, NoticesEachWayToDiffer) {
  const TrialResult right{.losses = {2, 1},
                          .digest = {{"w", {3, {1, 2}}}, {"key_bias", {1e-9, {0, 0}}}}};
  const auto why = [&](const std::function<void(TrialResult&)>& change, bool narrow = false) {
    TrialResult run = right;
    change(run);
    return WhyUnequal(run, right, narrow);
  };
  EXPECT_EQ(why([](TrialResult& run) { run.digest["key_bias"].norm *= 2; }), "");
  EXPECT_EQ(why([](TrialResult& run) { run.digest["w"].norm *= 1.01; }, true), "");
  EXPECT_TRUE(
      Contains(why([](TrialResult& run) { run.digest["w"].norm *= 1.01; }), "gradient of w"));
  EXPECT_NE(why([](TrialResult& run) { run.digest["w"].projections = {-1, -2}; }, true), "");
  EXPECT_NE(why([](TrialResult& run) { run.digest["w"].norm = NAN; }), "");
  EXPECT_NE(why([](TrialResult& run) { run.digest["w"].projections[0] = NAN; }), "");
  EXPECT_NE(why([](TrialResult& run) { run.digest.erase("w"); }), "");
  EXPECT_NE(why([](TrialResult& run) { run.losses[1] = NAN; }), "");
  EXPECT_TRUE(Contains(why([](TrialResult& run) { run.losses[1] = 1.01; }), "loss in step 1"));
}

TEST(Equality, AllowsTenTimesWhatRoundingDoesToTheReference) {
  const auto with_norm = [](double norm) {
    return TrialResult{.losses = {2}, .digest = {{"w", {norm, {1}}}}};
  };
  const TrialResult nudged = with_norm(1.01);
  EXPECT_EQ(WhyUnequal(with_norm(1.09), with_norm(1), false, &nudged), "");
  EXPECT_NE(WhyUnequal(with_norm(1.11), with_norm(1), false, &nudged), "");
}

TEST(Spaces, ListEachStrategyOnceAndOnlyThoseThatParse) {
  for (int ranks = 1; ranks <= 16; ++ranks) {
    Space space{.ranks = ranks, .batch_size = 6};
    space.Narrow("zero=0:0:1,Recompute=full");
    std::set<std::string> seen;
    for (const Strategy& strategy : space.List()) {
      EXPECT_EQ(strategy.ranks(), ranks);
      EXPECT_EQ(ParseStrategy(ToString(strategy)), strategy);
      EXPECT_TRUE(seen.insert(ToString(strategy)).second) << ToString(strategy);
    }
    EXPECT_TRUE(seen.contains(fmt::format("dp={},zero=1,recompute=full", ranks)));
  }
}

TEST(Spaces, FindCubesThatFloatingPointMisses) {
  for (const int devices : {64, 125, 216, 512}) {
    const Strategy cube{.tp = devices, .tp_mode = Strategy::TensorMode::k3d};
    EXPECT_EQ(std::ranges::count(TensorLayouts(devices), cube, &Candidate::strategy), 1) << devices;
  }
}

TEST(Reports, KeepMessagesAsText) {
  const Ranking ranking{
      {{.status = Candidate::Status::kFailed, .reason = "=HYPERLINK(\"a,b\")\n<script>&"}}};
  EXPECT_TRUE(Contains(ToCsv(ranking), ",\"'=HYPERLINK(\"\"a,b\"\")\n<script>&\","));
  const std::string page = HtmlReport(ranking, {{"Model", "<img src=x>"}});
  EXPECT_TRUE(Contains(page, "&lt;script&gt;&amp;"));
  EXPECT_EQ(page.find("<script"), std::string::npos);
  EXPECT_EQ(page.find("<img"), std::string::npos);
}

TEST(Reports, ExportOnlyWhatAFrameworkCanExpress) {
  const auto files =
      FrameworkExports(ParseStrategy("dp=2,tp=4,pp=3,zero=1,micro_batch=2,precision=bf16"), 32);
  EXPECT_FALSE(files.contains("deepspeed_config.json"));
  EXPECT_EQ(files.at("megatron_flags.txt"),
            "--tensor-model-parallel-size 4 --pipeline-model-parallel-size 3 --global-batch-size "
            "32 --micro-batch-size 2 --use-distributed-optimizer --bf16\n");
  EXPECT_TRUE(Contains(files.at("paddle_strategy.json"), "\"accumulate_steps\": 8"));
  EXPECT_TRUE(FrameworkExports(ParseStrategy("tp=4,tp_mode=2d"), 32).empty());
}

}  // namespace
}  // namespace shakedown
