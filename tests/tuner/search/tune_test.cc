#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "base/strings.h"
#include "tests/support/json_command.h"

namespace shakedown {
namespace {

class Tune : public JsonCommandTest {
 protected:
  // Four candidates: dp=2 at each stage of ZeRO.
  static std::string Search(const std::string& more = "") {
    return fmt::format(
        "tune {} {} --out search --exhaustive --space dp=2,micro_batch=2,recompute=none {}",
        kTinyGpt2, kFewSteps, more);
  }

  // A trial program that runs shell code first. `$trial` is the name of the trial's folder.
  std::string Wrapper(const std::string& code) const {
    WriteFileAtomically(
        Path("wrapper"),
        fmt::format("#!/bin/sh\ntrial=${{3%/*}}\ntrial=${{trial##*/}}\n{}\nexec '{}' \"$@\"\n",
                    code, (BuildFolder() / "bin/shakedown-trial").string()));
    fs::permissions(Path("wrapper"), fs::perms::owner_exec, fs::perm_options::add);
    return "--trial_program ./wrapper";
  }

  std::set<fs::path> FinishedRuns() const {
    std::set<fs::path> runs;
    std::error_code absent;
    for (const fs::directory_entry& entry :
         fs::recursive_directory_iterator(Path("search"), absent)) {
      if (entry.path().filename() == "result.json" &&
          !ParseResult(ReadFile(entry.path())).error_type)
        runs.insert(entry.path().lexically_relative(Path("")));
    }
    return runs;
  }

  bool AnyProcessWorksHere() const {
    std::error_code gone;
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
      if (fs::equivalent(entry.path() / "cwd", Path(""), gone)) return true;
    }
    return false;
  }
};

TEST_F(Tune, MeasuresAThirdOfTheSpaceAndGivesEveryCandidateACause) {
  const Json ranking =
      Ask(fmt::format("tune {} {} --batch_size 8 --out search", kTinyGpt2, kFewSteps));
  ASSERT_GE(ranking["candidates"].size(), 30U);
  EXPECT_LE(3 * ranking["trials_run"].get<size_t>(), ranking["candidates"].size());
  const Json& best = ranking["best"];
  EXPECT_LE(best["samples_per_second_low"], best["samples_per_second"]);
  EXPECT_GE(best["samples_per_second_high"], best["samples_per_second"]);
  for (const Json& row : ranking["candidates"])
    EXPECT_NE(row == best, row.contains("reason")) << row;
  EXPECT_TRUE(Row(ranking, "dp=2").contains("trial"));

  EXPECT_EQ(ReadFile(Path("search/winner.txt")), best["strategy"].get<std::string>() + "\n");
  EXPECT_EQ(Split(ReadFile(Path("search/history.csv")), '\n').size(),
            ranking["candidates"].size() + 2);
  EXPECT_TRUE(Contains(ReadFile(Path("search/settings.json")), "shakedown tune --model gpt2"));
  EXPECT_TRUE(Contains(ReadFile(Path("search/tune.log")), "Gain over plain data parallelism"));
  EXPECT_EQ(Replay("search/" + best["trial"].get<std::string>()).memory.total, best["peak_bytes"]);
}

TEST_F(Tune, ACandidateThatIsWrongOrCrashesOrHangsCannotWin) {
  Pack("quick", kTinyGpt2 + std::string(" --seq_len 1 --strategy dp=2"));
  const std::string faults = Wrapper(R"sh(case $trial in
    dp2-zero1-*) set -- "$@" "--ctx_filename=quick/profile_ctx.${1#--rank=}";;
    dp2-zero2-*) kill -SEGV $$;;
    dp2-zero3-*) exec sleep 1000;;
  esac)sh");
  const Json ranking = Ask(Search(faults + " --timeout 2"));
  EXPECT_EQ(ranking["best"]["strategy"], "dp=2,micro_batch=2");
  const Json wrong = Row(ranking, "dp=2,zero=1,micro_batch=2");
  EXPECT_EQ(wrong["status"], "wrong");
  EXPECT_TRUE(Contains(wrong["reason"].get<std::string>(), "its gradient of "));
  const Json crashed = Row(ranking, "dp=2,zero=2,micro_batch=2");
  EXPECT_EQ(crashed["ErrorType"], "FatalError");
  EXPECT_TRUE(Contains(crashed["reason"].get<std::string>(), "SIGSEGV"));
  EXPECT_EQ(Row(ranking, "dp=2,zero=3,micro_batch=2")["ErrorType"], "ExecutionTimeoutError");
  EXPECT_FALSE(AnyProcessWorksHere());
  // Only the one that left no result, which may not be the candidate's fault.
  EXPECT_EQ(Ask(Search(faults + " --timeout 2"))["trials_run"], 1);
  EXPECT_EQ(Row(Ask(Search(Wrapper("") + " --timeout 60")), "dp=2,zero=3,micro_batch=2")["status"],
            "ok");
}

TEST_F(Tune, RepeatsNothingUnlessTheModelOrItsDataChanges) {
  WriteFileAtomically(Path("tokens.bin"),
                      std::string(2000, '\0').replace(0, 8, "\1\0\2\0\3\0\4\0", 8));
  const Json first = Ask(Search("--data tokens.bin"));
  const Json second = Ask(Search("--data tokens.bin"));
  EXPECT_EQ(second["trials_run"], 0);
  EXPECT_EQ(second["candidates"], first["candidates"]);

  std::set<Json> trials = {Row(first, "dp=2,micro_batch=2")["trial"]};
  const auto is_new = [&](const std::string& flags) {
    return trials.insert(Row(Ask(Search(flags)), "dp=2,micro_batch=2")["trial"]).second;
  };
  EXPECT_TRUE(is_new("--data tokens.bin --layers 1"));
  EXPECT_TRUE(is_new("--data tokens.bin --threads 3"));
  WriteFileAtomically(Path("tokens.bin"), ReadFile(Path("tokens.bin")).replace(0, 1, "\5"));
  EXPECT_TRUE(is_new("--data tokens.bin"));
}

TEST_F(Tune, AFailureOfTheEnvironmentIsNotKept) {
  const std::string flaky = Wrapper(
      R"sh(case $trial in dp2-zero1-*) [ -e fixed ] || set -- "$@" --device=cuda;; esac)sh");
  EXPECT_EQ(Row(Ask(Search(flaky)), "dp=2,zero=1,micro_batch=2")["ErrorType"], "UnavailableError");
  WriteFileAtomically(Path("fixed"), "");
  EXPECT_EQ(Row(Ask(Search(flaky)), "dp=2,zero=1,micro_batch=2")["status"], "ok");
}

TEST_F(Tune, ResumesWithoutRepeatingATrialWheneverItIsKilled) {
  const std::string command =
      "shakedown " + Search(Wrapper(R"sh([ $1 = --rank=0 ] && echo "${4#*=}" >>started)sh"));
  std::mt19937 random(5);
  size_t kills = 0;
  for (int status = -SIGKILL; status != 0; ++kills) {
    const std::set<fs::path> finished = FinishedRuns();
    WriteFileAtomically(Path("started"), "");
    Command search(Path(""), Words(command));
    if (kills < 8) {
      Await([&] {
        return !IsRunning(search.pid()) ||
               Split(ReadFile(Path("started")), '\n').size() > 1 + kills % 2;
      });
      std::this_thread::sleep_for(std::chrono::milliseconds(random() % 60));
      kill(search.pid(), SIGKILL);
    }
    const Command::Ending ending = search.Wait();
    status = ending.status;
    ASSERT_TRUE(status == 0 || status == -SIGKILL) << ending.err;
    Await([&] { return !AnyProcessWorksHere(); });
    for (const std::string& run : Split(ReadFile(Path("started")), '\n'))
      EXPECT_FALSE(finished.contains(run)) << run;
  }
  EXPECT_GT(kills, 2U);
  const Json ranking = Json::parse(ReadFile(Path("search/ranking.json")));
  for (const Json& row : ranking["candidates"]) EXPECT_EQ(row["status"], "ok") << row;
}

TEST_F(Tune, AnInterruptLeavesAReportAndNoProcess) {
  const std::string slow = Wrapper(
      R"sh(case $trial in dp2-zero3-*) [ -e waits ] || set -- "$@" --profile_end_step=9999999 --progress=waits;; esac)sh");
  Command search(Path(""), Words("shakedown " + Search(slow)));
  Await([&] { return fs::exists(Path("waits")); });
  EXPECT_EQ(Ask(Search(), 1)["ErrorType"], "AlreadyExistsError");
  kill(search.pid(), SIGINT);
  EXPECT_TRUE(Contains(search.Wait().out, "the same command resumes it"));
  EXPECT_FALSE(AnyProcessWorksHere());
  EXPECT_TRUE(Contains(ReadFile(Path("search/report.html")), "not tried before the search ended"));
  EXPECT_EQ(Row(Ask(Search(slow)), "dp=2,zero=3,micro_batch=2")["status"], "ok");
}

TEST_F(Tune, StopsAClearLoserEarly) {
  Pack("slow", kTinyGpt2 + std::string(" --seq_len 2048 --dimension 128 --strategy dp=2"));
  // Either candidate may be predicted to be the faster, so whichever starts second is slowed.
  const std::string slow = Wrapper(R"sh(case $trial in dp2-*)
    ln -s $trial first 2>/dev/null
    [ $(readlink first) = $trial ] || set -- "$@" "--ctx_filename=slow/profile_ctx.${1#--rank=}";;
  esac)sh");
  const Json ranking =
      Ask(fmt::format("tune {} --out search --space dp=2,zero=0:1,recompute=none,micro_batch=2 "
                      "--profile_start_step 1 --profile_end_step 200 {}",
                      kTinyGpt2, slow));
  EXPECT_TRUE(Contains(ranking["candidates"][1]["reason"].get<std::string>(), "stopped early"));
}

TEST_F(Tune, StartsNothingThatDoesNotFit) {
  const std::string model = "--model mlp --layers 8 --dimension 128 --batch_size 4";
  const int64_t plain = Ask("plan " + model + " --strategy dp=2")["best"]["peak_bytes"];
  const Json ranking = Ask(fmt::format(
      "tune {} {} --out search --exhaustive --space recompute=none,micro_batch=2 --memory_limit {}",
      model, kFewSteps, plain * 3 / 4));
  EXPECT_TRUE(
      Contains(Row(ranking, "dp=2,micro_batch=2")["reason"].get<std::string>(), "a rank can have"));
  for (const Json& row : ranking["candidates"]) {
    EXPECT_EQ(row["status"], row["peak_bytes"] > plain * 3 / 4 ? "pruned" : "ok") << row;
    EXPECT_EQ(row.contains("trial"), row["status"] == "ok") << row;
  }
  EXPECT_TRUE(Ask("tune " + model + " --out search --memory_limit 1KiB", 1)["best"].is_null());
  EXPECT_FALSE(fs::exists(Path("search/winner.txt")));
}

TEST_F(Tune, KeepsToItsTargetAndItsBudget) {
  const Json ranking = Ask(fmt::format("tune {} {} --out search --target deepspeed --max_trials 3",
                                       kTinyGpt2, kFewSteps));
  EXPECT_LE(ranking["trials_run"], 3);
  EXPECT_EQ(Row(ranking, "dp=1,tp=2")["status"], "invalid");
  const Json config = Json::parse(ReadFile(Path("search/deepspeed_config.json")));
  EXPECT_EQ(2 * config["train_micro_batch_size_per_gpu"].get<int>() *
                config["gradient_accumulation_steps"].get<int>(),
            4);
}

TEST_F(Tune, RefusesAFolderOfOtherFilesAndABadSpace) {
  fs::create_directory(Path("search"));
  WriteFileAtomically(Path("search/thesis.tex"), "mine");
  EXPECT_EQ(Ask(Search(), 1)["ErrorType"], "AlreadyExistsError");
  EXPECT_EQ(Snapshot(Path("search")).size(), 1U);
  EXPECT_EQ(Ask(Search("--trial_program absent"), 1)["ErrorType"], "NotFoundError");
  EXPECT_TRUE(Contains(Ask(Search("--space zero=4"), 2)["error_message"].get<std::string>(),
                       "from 0 to 3"));
}

TEST_F(Tune, SearchesInBf16OnGpus) {
  UseEmulatedGpus();
  if (IsSkipped()) return;
  const Json ranking = Ask(fmt::format(
      "tune {} {} --out search --devices 2 --space dp=2,zero=1,micro_batch=2,recompute=none",
      kTinyMlp, kFewSteps));
  const Json row = Row(ranking, "dp=2,zero=1,micro_batch=2,precision=bf16");
  EXPECT_EQ(row["status"], "ok") << row;
  EXPECT_EQ(Ask(fmt::format("plan {} --strategy {}", kTinyMlp,
                            row["strategy"].get<std::string>()))["best"]["peak_bytes"],
            row["peak_bytes"]);
}

}  // namespace
}  // namespace shakedown
