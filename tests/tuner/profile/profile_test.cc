#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/json_command.h"
#include "tuner/profile/collective_waits.h"

namespace shakedown {
namespace {

class Profile : public JsonCommandTest {
 protected:
  // A named GPU's roofline spares the second that it takes to measure this machine's.
  static std::string Quickly(const std::string& arguments) {
    return "profile " + arguments + " --hardware h100-80gb --threads 1" + kFewSteps;
  }

  // The fault is in the processes whose command line has `where`.
  Json AskWithFault(const std::string& arguments, const char* fault, const char* variable,
                    const char* where) {
    SetVariable("PLANTED_FAULT", fault);
    SetVariable("PLANTED_AT", variable);
    SetVariable("PLANTED_IN", where);
    return Ask(Quickly(arguments) + " --trial_program " +
               (BuildFolder() / "bin/faulty_trial").string());
  }

  void PackGpt2(const std::string& out, const std::string& flags = "") const {
    Pack(out, std::string(kTinyGpt2) + " " + flags);
  }

  static double Sum(const Json& rows, const char* key) {
    double sum = 0;
    for (const Json& row : rows) sum += row.at(key).get<double>();
    return sum;
  }

  static void ExpectFirstFinding(const Json& report, const char* kind, const std::string& text) {
    EXPECT_EQ(report["findings"][0]["kind"], kind) << report["findings"];
    EXPECT_TRUE(Contains(report["findings"][0]["text"].get<std::string>(), text));
  }

  // Only a step with a slow op is long enough that a busy host cannot upset this.
  static void ExpectTimesAddUp(const Json& time) {
    for (const char* table : {"phases", "op_types", "modules", "ops"})
      EXPECT_NEAR(Sum(time[table], "seconds") / time["step_seconds"].get<double>(), 1, 0.05)
          << table;
  }
};

TEST_F(Profile, NamesAPlantedSlowOpFirst) {
  PackGpt2("trial");
  const auto before = Snapshot(Path("trial"));
  const Json report = AskWithFault("trial", "slow", "h.1.mlp.fc.out", "trial");
  ExpectFirstFinding(report, "time", "in h.1.mlp.fc, forward");
  const Json& time = report["trials"][0]["time"];
  EXPECT_EQ(time["ops"][0]["variable"], "h.1.mlp.fc.out");
  EXPECT_EQ(time["ops"][0]["op"], "fused_matmul");
  EXPECT_EQ(time["ops"][0]["flops"].get<double>(), 2 * 36 * 16 * 64);
  EXPECT_GT(time["ops"][0]["seconds"], 0.1);
  EXPECT_EQ(time["modules"][0]["name"], "h.*.mlp.fc");
  ExpectTimesAddUp(time);
  EXPECT_EQ(report["trials"][0]["losses"], Replay(std::string("trial") + kFewSteps).losses);
  EXPECT_EQ(Snapshot(Path("trial")), before);
}

TEST_F(Profile, NamesAPlantedStragglerFirst) {
  for (const auto& [strategy, overlap] :
       {std::pair("dp=2,tp=2", "on"), std::pair("dp=2,pp=2,micro_batch=1", "off")}) {
    SCOPED_TRACE(strategy);
    PackGpt2("trial", std::string("--overwrite --strategy ") + strategy);
    const Json report = AskWithFault(std::string("trial --overlap ") + overlap, "slow",
                                     "h.1.mlp.fc.out", "--rank=2");
    ExpectFirstFinding(report, "straggler", "Rank 2 is the straggler");
    const Json& trial = report["trials"][0];
    EXPECT_TRUE(Contains(trial["straggler"]["op"].get<std::string>(), "h.1.mlp.fc.out"));
    EXPECT_GT(trial["ranks"][2]["caused_wait_seconds"], 0.05);
    // Some collective keeps a peer waiting for it, while it waits for nobody.
    EXPECT_TRUE(std::ranges::any_of(trial["collectives"], [](const Json& collective) {
      return collective["last_rank"] == 2 &&
             std::ranges::any_of(collective["ranks"], [](const Json& rank) {
               return rank["rank"] != 2 && rank["wait_seconds"] > 0.05;
             });
    }));
    ExpectTimesAddUp(trial["time"]);
  }
}

TEST_F(Profile, NamesAPlantedNumericalDifferenceFirst) {
  PackGpt2("serial");
  for (const char* strategy : {"dp=1", "dp=2,tp=2,zero=3", "pp=2,micro_batch=2"}) {
    SCOPED_TRACE(strategy);
    PackGpt2("planted", std::string("--overwrite --strategy ") + strategy);
    const Json report = AskWithFault("serial planted", "wrong", "h.1.mlp.fc.out", "=planted/");
    ExpectFirstFinding(report, "numerics",
                       "step 0 at h.1.mlp.fc.out, which op fused_matmul in h.1.");
    EXPECT_NEAR(report["difference"]["numerics"]["first"]["relative_difference"], 0.008, 0.005);
  }
}

TEST_F(Profile, FindsAFaultThatOnlyTheFusedStepHas) {
  PackGpt2("trial");
  const Json report = AskWithFault("trial --other_flags=--no_fusion", "fused", "", "");
  EXPECT_EQ(report["difference"]["numerics"]["first"]["phase"], "backward");
}

TEST_F(Profile, CorrectStrategiesAgree) {
  PackGpt2("serial", "--dropout 0.1");
  for (const char* strategy : {"dp=2,zero=1,recompute=full", "tp=2,pp=2,micro_batch=1",
                               "dp=2,precision=bf16", "precision=fp16"}) {
    SCOPED_TRACE(strategy);
    PackGpt2("other", std::string("--dropout 0.1 --overwrite --strategy ") + strategy);
    const Json numerics = Ask(Quickly("serial other"))["difference"]["numerics"];
    EXPECT_EQ(numerics["first"], nullptr);
    EXPECT_EQ(numerics["loss_step"], nullptr);
    EXPECT_GT(numerics["compared"], 150);
  }
}

TEST_F(Profile, TellsOtherDataFromAnotherRecipe) {
  Pack("trial", kTinyMlp);
  const auto first_difference = [&](const std::string& flags) {
    Pack("other", kTinyMlp + (" --overwrite " + flags));
    return Ask(Quickly("trial other"))["difference"]["numerics"]["first"];
  };
  EXPECT_EQ(first_difference("--seed 5")["name"], "x");
  EXPECT_EQ(first_difference("--learning_rate 0.002")["name"], "learning_rate");
  EXPECT_EQ(first_difference("--weight_decay 10")["phase"], "optimizer");
}

TEST_F(Profile, AccountsForTheDifferenceInTimeAndMemory) {
  PackGpt2("plain", "--optimizer sgd");
  PackGpt2("slow");
  const Json report = AskWithFault("plain slow --tolerance 10", "slow", "h.0.mlp.fc.out", "=slow/");
  ExpectFirstFinding(report, "time", "ms is in fused_matmul (h.0.mlp.fc.out)");
  const Json& kinds = report["difference"]["memory_kinds"];
  EXPECT_EQ(kinds[0]["name"], "optimizer_state");
  EXPECT_GT(kinds[0]["second"], kinds[0]["first"]);
  EXPECT_EQ(Sum(kinds, "second"), report["trials"][1]["memory"]["peak_bytes"].get<double>());
}

TEST_F(Profile, ShowsTheMemoryOfATrialThatDoesNotFit) {
  PackGpt2("trial");
  const Json report = Ask(Quickly("trial --memory_limit 1KiB"), 1);
  EXPECT_EQ(report["ErrorType"], "ResourceExhaustedError");
  const Json& memory = report["trials"][0]["memory"];
  const Json inspected = Ask("inspect trial --threads 1");
  EXPECT_EQ(memory["peak_bytes"], inspected["peak_bytes"]);
  EXPECT_EQ(Sum(memory["modules"], "bytes"), Sum(memory["tensors"], "bytes"));
  const int64_t alive = Replay("trial").memory.live_temporaries;
  EXPECT_EQ(Sum(inspected["alive_at_peak"], "bytes"), alive);
  EXPECT_TRUE(Run("shakedown inspect trial").out.starts_with("Context"));
  // An update's state belongs to its weight's module.
  EXPECT_TRUE(std::ranges::any_of(memory["tensors"], [](const Json& tensor) {
    return tensor["name"] == "h.1.mlp.fc.weight.moment2" && tensor["module"] == "h.1.mlp.fc" &&
           tensor["kind"] == "optimizer_state";
  }));
}

TEST_F(Profile, NamesTheInputThatMakesOneTrialFail) {
  HostTensor batch({DType::kFloat32, {4, 8}});
  SaveNpy("good.npy", batch);
  batch.As<float>()[3] = NAN;
  SaveNpy("bad.npy", batch);
  Pack("good", kTinyMlp + std::string(" --feed x=good.npy"));
  Pack("bad", kTinyMlp + std::string(" --feed x=bad.npy"));
  const Json report = Ask(Quickly("good bad"), 1);
  EXPECT_TRUE(Contains(report["findings"][1]["text"].get<std::string>(),
                       "at the input x: it is not finite in bad"));
}

TEST_F(Profile, TimesTheCapturedStepOfAGpuAndListsItsFallbacks) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  PackGpt2("trial", "--strategy dp=2");
  const Json report = Ask(Quickly("trial --device cpu --other_flags=--device=cuda"));
  const Json& trial = report["trials"][1];
  EXPECT_EQ(trial["device"], "cuda");
  EXPECT_GT(Calls("cudaGraphLaunch"), 0);
  EXPECT_TRUE(Contains(trial["fallbacks"][0]["op"].get<std::string>(), "attention"));
  EXPECT_EQ(trial["collectives"][0]["ranks"].size(), 2);
  for (const Json& phase : trial["time"]["phases"]) EXPECT_GT(phase["seconds"], 0) << phase;
  EXPECT_EQ(report["difference"]["numerics"]["first"], nullptr);
  EXPECT_GT(report["difference"]["numerics"]["compared"], 300);
}

TEST_F(Profile, TakesTheProgramsThatPaddleSaved) {
  fs::copy(RecordFile("paddle_tuner") / "2.6/gpt-all", Path("trial"));
  const Json report = Ask(Quickly("trial --other_flags=--no_fusion"));
  EXPECT_EQ(report["trials"][0]["ranks"].size(), 2);
  EXPECT_FALSE(report["trials"][0]["collectives"].empty());
  EXPECT_EQ(report["difference"]["numerics"]["first"], nullptr);
}

TEST_F(Profile, WritesAPageAndReplacesNothingElse) {
  Pack("<b>", kTinyMlp);
  const std::string command = "shakedown " + Quickly("<b> --html page.html");
  for (int run = 0; run < 2; ++run) EXPECT_TRUE(Contains(Run(command).out, "Time by op\n"));
  const std::string page = ReadFile(Path("page.html"));
  EXPECT_TRUE(Contains(page, "Memory over the step"));
  EXPECT_TRUE(Contains(page, "&lt;b&gt;"));
  for (const char* absent : {"<b>", "http", "<script"})
    EXPECT_EQ(page.find(absent), std::string::npos) << absent;
  WriteFileAtomically(Path("page.html"), "mine");
  EXPECT_TRUE(Contains(Run(command).err, "AlreadyExistsError"));
  EXPECT_EQ(ReadFile(Path("page.html")), "mine");
}

TEST_F(Profile, RefusesBadInputBeforeItRuns) {
  Pack("trial", kTinyMlp);
  const std::vector<std::tuple<const char*, int, const char*>> cases = {
      {"", 2, "TRIAL is missing"},
      {"trial trial trial", 2, "one trial, or two"},
      {"trial --tolerance 1", 2, "only one is given"},
      {"trial --other_flags=--json", 2, "--other_flags"},
      {"trial nowhere", 1, "nowhere"},
      {"trial --rank 1", 1, "has 1 rank(s)"},
      {"trial --html nowhere/page.html", 1, "--html"},
      {"trial --html trial/result.json", 1, "--html"},
      {"trial --profile_end_step 5", 1, "window"}};
  for (const auto& [arguments, status, message] : cases) {
    const Command::Ending ending = Run(std::string("shakedown profile ") + arguments);
    EXPECT_EQ(ending.status, status) << arguments;
    EXPECT_TRUE(Contains(ending.err, message));
    EXPECT_EQ(ending.err.find("Running"), std::string::npos) << arguments;
  }
}

TEST_F(Profile, TracesFromHostsWithOtherClocksLineUp) {
  const std::string elsewhere = "unshare -Ur --time --monotonic 5000 --fork ";
  const auto shell = [&](const std::string& script) {
    return Command(Path(""), {"/bin/sh", "-c", script}).Wait().status;
  };
  if (shell(elsewhere + "true") != 0) GTEST_SKIP() << "no time namespace can be made here";
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  const std::string rank = (BuildFolder() / "bin/shakedown-trial").string() + kFewSteps +
                           " --ctx_filename trial --trace trace.json --rank ";
  ASSERT_EQ(shell(elsewhere + rank + "1 & " + rank + "0 && wait $!"), 0);
  std::array<std::vector<Json>, 2> all_reduces;
  const Json trace = Json::parse(ReadFile(Path("trace.json")));
  for (const Json& event : trace["traceEvents"]) {
    if (event["name"] == "c_allreduce_sum") all_reduces.at(event["pid"]).push_back(event);
  }
  ASSERT_FALSE(all_reduces[0].empty());
  ASSERT_EQ(all_reduces[0].size(), all_reduces[1].size());
  for (size_t i = 0; i < all_reduces[0].size(); ++i)
    EXPECT_NEAR(all_reduces[0][i]["ts"], all_reduces[1][i]["ts"], 1e6);
}

// Ranks compute for random times, and then meet at an all-reduce that ends for all at once.
TEST(CollectiveWaits, FollowFromTheArrivalsOnOneClock) {
  std::mt19937 random(7);
  for (int round = 0; round < 50; ++round) {
    const int count = 2 + round % 5;
    std::vector<int> members(count);
    std::iota(members.begin(), members.end(), 0);
    Ints work(count);
    for (int64_t& nanoseconds : work) nanoseconds = 1000 + static_cast<int64_t>(random() % 100'000);
    const int64_t last = std::ranges::max(work);
    constexpr int64_t kTransfer = 500;
    constexpr int64_t kHidden = 200;
    std::vector<RankProfile> profiles;
    std::vector<RankTimes> times;
    for (const int rank : members) {
      profiles.push_back(
          {.rank = rank,
           .launches = {{.op = "before"},
                        {.op = "reduce", .communicates = true, .members = members, .sent = 1},
                        {.op = "beside"},
                        {.op = "skipped"},
                        {.op = "after"}},
           .starts = {{0, work[rank], work[rank], 0, last + kTransfer}},
           .durations = {{work[rank], last + kTransfer - work[rank], kHidden, -1, 100}}});
      const double step = 1e-9 * static_cast<double>(last + kTransfer + 100);
      times.push_back(TimesOf(profiles.back(), step, {"", 1, 1, 1}));
      EXPECT_NEAR(times.back().AccountedSeconds(), step, 1e-12);
      EXPECT_EQ(times.back().ops.size(), 4);
    }
    const CollectiveWaits waits = WaitsAtCollectives(profiles, times);
    const CollectiveRow& row = waits.collectives.at(0);
    EXPECT_EQ(work.at(row.last_rank), last);
    if (waits.straggler) {
      EXPECT_EQ(waits.straggler->rank, row.last_rank);
    }
    for (const auto& [rank, own] : row.by_rank) {
      EXPECT_NEAR(1e9 * own.wait_seconds, last - work[rank], 1e-3);
      EXPECT_NEAR(1e9 * own.transfer_seconds, kTransfer, 1e-3);
      EXPECT_NEAR(1e9 * own.exposed_seconds, last - work[rank] + kTransfer - kHidden, 1e-3);
    }
  }
}

}  // namespace
}  // namespace shakedown
