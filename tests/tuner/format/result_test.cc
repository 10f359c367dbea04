#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/strings.h"
#include "tests/support/assertions.h"
#include "tests/support/command.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"
#include "tuner/launch/result_aggregation.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

using Json = nlohmann::json;
using Results = CommandTest;

TEST_F(Results, HaveTheFixedKeysAndAgreeWithThemselves) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2 --seed 11"));
  const std::string trial =
      "shakedown-trial --device-id 0 --trace trace.json --progress steps.jsonl --ctx-filename "
      "trial/profile_ctx.";
  Command second(Path(""), Words(trial + "1 --rank 1"));
  EXPECT_EQ(Run(trial + "0 --rank 0").status, 0);
  // Before the other rank is known to have ended, as Paddle's tuner reads it.
  const Json result = Json::parse(ReadFile(Path("trial/result.json")));
  EXPECT_EQ(second.Wait().status, 0);

  const std::vector<double> seconds = result["step_seconds"];
  const double throughput = 20 / std::reduce(seconds.begin(), seconds.end());
  EXPECT_EQ(seconds.size(), 20U);
  EXPECT_EQ(result["losses"].size(), 30U);
  EXPECT_TRUE(result["Throughput"].is_number_float() && result["ErrorType"].is_null());
  EXPECT_EQ(result["Throughtput"], result["Throughput"]);
  // Two layers forward, two weight gradients and one input gradient, each 4 x 8 x 8.
  EXPECT_TRUE(
      Close({result["Throughput"], result["samples_per_second"], result["model_tflops_per_second"]},
            {throughput, 4 * throughput, 5 * 2 * 4 * 8 * 8 * throughput / 1e12}, 1e-9, 0));
  EXPECT_EQ(result["parameter_count"], 2 * (8 * 8 + 8));
  EXPECT_EQ(result["peak_bytes"],
            Json::parse(Run("shakedown inspect trial --json").out)["peak_bytes"]);
  EXPECT_EQ(result["step_seconds_percentiles"]["p100"], std::ranges::max(seconds));
  EXPECT_EQ(result["rank_mean_step_seconds"].size(), 2U);
  EXPECT_EQ(result["device"], "cpu");
  EXPECT_EQ(result["schema_version"], 1);
  EXPECT_GT(result["setup_seconds"], 0);
  EXPECT_GT(result["host_peak_bytes"], result["peak_bytes"]);
  EXPECT_EQ(result["reproduce"]["seed"], 11);
  EXPECT_EQ(result["reproduce"]["strategy"], "dp=2");
  for (const char* key : {"command", "program_hash", "build", "hardware"}) {
    EXPECT_FALSE(result["reproduce"][key].get<std::string>().empty()) << key;
  }

  for (const char* part :
       {"rank 1 of 2", "joined group 0 of ranks 0, 1", "step 29: loss", "steps/s"}) {
    EXPECT_TRUE(Contains(ReadFile(Path("trial/rank.1.log")), part));
  }
  const Strings lines = Split(ReadFile(Path("steps.jsonl")), '\n');
  ASSERT_EQ(lines.size(), 31U);
  EXPECT_EQ(Json::parse(lines[29])["loss"], result["losses"][29]);
  std::map<int, int> matmuls_by_rank;
  const Json trace = Json::parse(ReadFile(Path("trace.json")));
  for (const Json& event : trace["traceEvents"])
    matmuls_by_rank[event["pid"]] +=
        event["name"] == "matmul_v2" || event["name"] == "fused_matmul" ? 1 : 0;
  EXPECT_EQ(matmuls_by_rank, (std::map<int, int>{{0, 100}, {1, 100}}));
}

TEST(Result, ALossThatIsNotFiniteReadsBack) {
  const TrialResult read = ParseResult(ToJson({.losses = {0.5, std::nan("")}, .real = false}));
  ASSERT_EQ(read.losses.size(), 2U);
  EXPECT_EQ(read.losses[0], 0.5);
  EXPECT_TRUE(std::isnan(read.losses[1]));
}

TEST(AggregateResult, TakesTheSlowestRankOfEachStepAndTheMeanLoss) {
  const auto finished = [](std::vector<double> losses, std::vector<double> seconds, int64_t bytes) {
    return RankReport{.ending = RankReport::Ending::kFinished,
                      .memory = {.total = bytes},
                      .losses = std::move(losses),
                      .step_seconds = std::move(seconds)};
  };
  const TrialResult result = AggregateResult(
      {finished({1, 2}, {1, 4}, 10), finished({3, 6}, {4, 2}, 30), finished({}, {1, 1}, 20)},
      {.batch_size = 8});
  EXPECT_EQ(result.losses, (std::vector<double>{2, 4}));
  EXPECT_EQ(result.step_seconds, (std::vector<double>{4, 4}));
  EXPECT_EQ(result.rank_mean_step_seconds, (std::vector<double>{2.5, 3, 1}));
  EXPECT_EQ(result.samples_per_second, 2);
  EXPECT_EQ(result.memory.total, 30);
}

TEST(AggregateResult, BlamesTheCauseAndNotItsEcho) {
  using Ending = RankReport::Ending;
  const auto blamed = [](Ending first, bool first_waited, Ending second, bool second_waited) {
    return AggregateResult(
               {RankReport{.rank = 0, .ending = first, .ended_at = 1, .was_waiting = first_waited},
                RankReport{
                    .rank = 1, .ending = second, .ended_at = 2, .was_waiting = second_waited}},
               {})
        .error_rank;
  };
  EXPECT_EQ(blamed(Ending::kFailed, false, Ending::kFailed, false), 0);
  EXPECT_EQ(blamed(Ending::kFailed, true, Ending::kFailed, false), 1);
  EXPECT_EQ(blamed(Ending::kStopped, false, Ending::kFailed, true), 1);
  EXPECT_EQ(blamed(Ending::kStalled, true, Ending::kStalled, false), 1);
  EXPECT_EQ(blamed(Ending::kStalled, true, Ending::kStopped, false), 1);
  EXPECT_EQ(blamed(Ending::kSignalled, false, Ending::kFailed, false), 1);
  EXPECT_EQ(blamed(Ending::kStalled, true, Ending::kSilent, false), 1);
  EXPECT_EQ(blamed(Ending::kStalled, true, Ending::kStalled, true), std::nullopt);
}

TEST(AggregateResult, BlamesNoRankForNoticingADeadLink) {
  const RankReport noticed{.rank = 0,
                           .ending = RankReport::Ending::kFailed,
                           .error_type = ErrorType::kUnavailable,
                           .error_message = "no route",
                           .was_waiting = true};
  const RankReport stopped{.rank = 1, .ending = RankReport::Ending::kStopped, .was_waiting = true};
  const TrialResult result = AggregateResult({noticed, stopped}, {});
  EXPECT_EQ(result.error_type, ErrorType::kUnavailable);
  EXPECT_EQ(result.error_rank, std::nullopt);
  EXPECT_EQ(result.error_message, "rank 0 reports: no route");
}

TEST(Context, EveryTruncationIsNoticed) {
  const TrialContext context{
      .main_program = "main",
      .groups = {{0, {0, 1}}, {12, {1, 0}}},
      .rank = 1,
      .world_size = 2,
      .dataset = {{{"x", {DType::kInt64, {4, 2}}, 2, 1, SourceKind::kTokens16, "t", 1, 2, 3, 4}},
                  4,
                  8},
      .seed = 5,
      .shardings = {{"x", {{4, 2}, {{DimShard::kFlat, 0, 2, 4}}}}, {"g", {{3}, {}, {0, -2}}}},
      .schedule = OneForwardOneBackward(0, 2, 3),
      .extras = {{"m"}, {"w"}},
      .parameter_count = 7,
      .program_format = ProgramFormat::kIr,
      .first_pipeline_group = 2,
      .loss_rank = 1};
  std::string bytes = Serialize(context);
  EXPECT_TRUE(ParseContext(bytes) == context);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_ERROR(kInvalidArgument, "", ParseContext(bytes.substr(0, size)));
  }
  // Field 2 again: the version.
  EXPECT_ERROR(kUnimplemented, "format version 9", ParseContext(bytes + "\x10\x09"));
  EXPECT_ERROR(kUnimplemented, "no release wrote", ParseContext(bytes + "\x10\x01"));
}

// The samples were written by the first release, and must open in every later one. `pipeline` has
// tied weights, recomputation, ZeRO and offload, which context version 2 kept beside its programs.
class OldTrials : public CommandTest, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(, OldTrials, testing::Values("trial", "pipeline"));

TEST_P(OldTrials, StillReplayAsRecorded) {
  fs::copy(TestFile("data/v2") / GetParam(), Path("trial"), fs::copy_options::recursive);
  const TrialResult recorded = ResultIn("trial");
  EXPECT_GE(recorded.world_size, 2);
  EXPECT_GE(recorded.digest.size(), 4U);
  // Keys may have been added since, but none is lost or changed.
  const Json saved = Json::parse(ReadFile(Path("trial/result.json")));
  for (const Json& change : Json::diff(saved, Json::parse(ToJson(recorded)))) {
    EXPECT_EQ(change["op"], "add") << change;
  }
  const TrialResult replayed = Replay("trial --as_recorded --digest");
  EXPECT_TRUE(Close(replayed.losses, recorded.losses, 1e-5, 0));
  EXPECT_EQ(replayed.digest.size(), recorded.digest.size());
  EXPECT_EQ(replayed.memory.on_host, recorded.memory.on_host);
  if (GetParam() == std::string("pipeline")) {
    EXPECT_GT(recorded.memory.on_host, 0);
    EXPECT_TRUE(Close({replayed.hardware_tflops_per_second / replayed.model_tflops_per_second},
                      {recorded.hardware_tflops_per_second / recorded.model_tflops_per_second},
                      1e-9, 0));
  }
  // The gradient of a key's bias is zero except for rounding.
  for (const auto& [name, digest] : recorded.digest) {
    EXPECT_TRUE(
        Close(replayed.digest.at(name).projections, digest.projections, 1e-5, digest.norm + 1e-6))
        << name;
  }
}

}  // namespace
}  // namespace shakedown
