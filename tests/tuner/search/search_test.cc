#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/search/bench_strategies.h"
#include "tuner/search/html_report.h"
#include "tuner/search/ranking_text.h"
#include "tuner/search/space.h"

namespace shakedown {
namespace {

TEST(SearchTable, ListsWhatWasMeasuredAndCountsTheRestByCause) {
  Ranking ranking;
  ranking.candidates.push_back(
      {.strategy = {.dp = 2},
       .runs = {{.samples_per_second = 12, .step_seconds = {1, 1}, .batch_size = 12}}});
  for (int64_t stages = 2; stages < 40; ++stages) {
    Candidate& one = ranking.candidates.emplace_back(Candidate{{.pp = stages}});
    if (stages < 5) one.Prune(Candidate::PrunedBy::kMemory, stages == 2 ? "9 GiB" : "about 1 TiB");
    if (stages == 5) one.Reject(Candidate::Status::kInvalid, "no heads");
    if (stages > 5) one.Reject(Candidate::Status::kInvalid, fmt::format("{} is too many", stages));
  }
  const std::string table = SearchTable(ranking);
  for (const char* line : {"\ndp=2 ", " 3 pruned, such as dp=1,pp=2: 9 GiB\n",
                           " 1 invalid, namely dp=1,pp=5: no heads\n",
                           " 34 invalid, such as dp=1,pp=6: 6 is too many\n"})
    EXPECT_TRUE(Contains(table, line));
  EXPECT_EQ(std::ranges::count(table, '\n'), 7) << table;
}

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

TEST(Spaces, TryHybridShardingOnlyWhereTheReplicasSpanNodes) {
  const auto hybrids = [](int ranks, const std::string& only) {
    Space space{.ranks = ranks, .devices_per_node = 8};
    space.Restrict("pp=1,tp_mode=1d,zero=0:3,recompute=none," + only);
    Strings found;
    for (const Strategy& strategy : space.List()) {
      if (strategy.dp_shard > 0) found.push_back(ToString(strategy));
    }
    return found;
  };
  EXPECT_EQ(hybrids(8, ""), Strings());
  EXPECT_EQ(hybrids(16, "tp=1:2:8"),
            (Strings{"dp=16,zero=3,dp_shard=8", "dp=8,tp=2,zero=3,dp_shard=4"}));
  EXPECT_EQ(hybrids(8, "dp_shard=4"),
            (Strings{"dp=8,zero=3,dp_shard=4", "dp=4,tp=2,zero=3,dp_shard=4"}));
}

TEST(Spaces, ListEachStrategyOnceAndOnlyThoseThatParse) {
  for (int ranks = 1; ranks <= 16; ++ranks) {
    Space space{.ranks = ranks, .batch_size = 6};
    space.Restrict("zero=0:0:1,Recompute=full");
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
    EXPECT_EQ(
        std::ranges::count(LayoutCandidates(devices, ModelOutline(BuildModel({"mlp"}, Ops()))),
                           cube, &Candidate::strategy),
        1)
        << devices;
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

}  // namespace
}  // namespace shakedown
