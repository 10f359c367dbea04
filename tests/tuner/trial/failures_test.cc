#include <fcntl.h>
#include <sys/file.h>

#include <cmath>
#include <csignal>
#include <thread>

#include "tests/support/assertions.h"
#include "tests/support/command.h"
#include "tests/support/runner.h"
#include "tuner/format/context.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

constexpr const char* kForever = " --profile_end_step 10000000";

class Failures : public CommandTest {
 protected:
  static std::string Trial(int rank = 0) {
    return fmt::format(
        "shakedown-trial --rank {0} --device_id 0 --ctx_filename trial/profile_ctx.{0} ", rank);
  }

  void PlantStaleResult() const {
    fs::create_directories(Path("trial"));
    WriteFileAtomically(Path("trial/result.json"), R"({"Throughput": 99.0, "ErrorType": null})");
  }

  // Runs rank 0 over a stale result.
  TrialResult RunFailing(const std::string& flags = "", int status = 1) const {
    PlantStaleResult();
    EXPECT_EQ(Run(Trial() + flags).status, status);
    EXPECT_FALSE(fs::exists(Path("trial/.result.json.run")));
    return ResultIn("trial");
  }

  void PackText(const std::string& text, const std::string& flags) const {
    ProgramDesc desc = Export(Parse(text));
    for (OpDesc& op : desc.blocks[0].ops)
      op.attributes["op_callstack"] = Strings{"File \"model.py\", in " + op.type};
    WriteFileAtomically(Path("main"), Serialize(desc));
    Pack("trial", "--main main " + flags);
  }

  // Starts the ranks of a long run over a stale result, and returns once they are taking steps.
  std::vector<std::unique_ptr<Command>> StartLongRun(int ranks,
                                                     const std::string& flags = "") const {
    Pack("trial",
         fmt::format("{} --overwrite --learning_rate 0 --strategy dp={}", kTinyGpt2, ranks));
    PlantStaleResult();
    fs::remove(Path("progress"));
    std::vector<std::unique_ptr<Command>> commands(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      commands[rank] = std::make_unique<Command>(
          Path(""), Words(Trial(rank) + "--progress progress" + kForever + flags));
    }
    Await([&] { return fs::exists(Path("progress")) && fs::file_size(Path("progress")) > 500; });
    return commands;
  }
};

TEST_F(Failures, AMissingTruncatedOrForeignContext) {
  EXPECT_TRUE(Failed(RunFailing(), ErrorType::kNotFound, "trial/profile_ctx.0"));
  Pack("good", kTinyMlp);
  const std::string bytes = ReadFile(Path("good/profile_ctx.0"));
  const std::map<std::string, std::string> messages = {
      {bytes.substr(0, bytes.size() / 2), "cut short"},
      {"", "empty"},
      {"hello, world\n", "not a Shakedown context"},
      {LoadContext(Path("good/profile_ctx.0")).main_program, "not a Shakedown context"},
      {"\x80\x04\x95 a pickle", "Python pickle"}};
  for (const auto& [contents, message] : messages) {
    WriteFileAtomically(Path("trial/profile_ctx.0"), contents);
    const TrialResult result = RunFailing();
    EXPECT_TRUE(Failed(result, ErrorType::kInvalidArgument, message));
    EXPECT_TRUE(Contains(result.error_message, "trial/profile_ctx.0"));
  }
}

TEST_F(Failures, UnknownOpsOfBothProgramsAreAllListed) {
  WriteFileAtomically(Path("main"),
                      Serialize(ProgramDesc{{{.ops = {{.type = "lstm"}, {.type = "gru"}}}}}));
  WriteFileAtomically(Path("startup"), Serialize(ProgramDesc{{{.ops = {{.type = "randperm"}}}}}));
  Pack("trial", "--main main --startup startup");
  EXPECT_TRUE(Failed(RunFailing(), ErrorType::kUnimplemented, "gru, lstm, randperm"));
  EXPECT_TRUE(Contains(Run("shakedown inspect trial").out, "Unsupported ops  gru, lstm, randperm"));
}

TEST_F(Failures, SettingsThatCannotBeMet) {
  Pack("trial", kTinyMlp);
  EXPECT_TRUE(Failed(RunFailing("--profile_start_step 5 --profile_end_step 5"),
                     ErrorType::kInvalidArgument, "[5, 5) is empty"));
  EXPECT_TRUE(Failed(RunFailing("--device cuda"), ErrorType::kUnavailable, "CUDA"));
  EXPECT_TRUE(
      Failed(RunFailing("--fetch nothing=x.npy"), ErrorType::kNotFound, "no variable nothing"));

  const TrialResult refused = RunFailing("--memory_limit 16B");
  EXPECT_TRUE(Failed(refused, ErrorType::kResourceExhausted, "--memory_limit is 16 B"));
  EXPECT_TRUE(Succeeded(Replay(fmt::format("trial --memory_limit {}", refused.memory.total))));
  EXPECT_TRUE(Failed(RunFailing(fmt::format("--memory_limit {}", refused.memory.total - 1)),
                     ErrorType::kResourceExhausted, ""));
}

TEST_F(Failures, AModelTooBigForTheHostIsRefusedWithoutAllocating) {
  Pack("trial", "--model mlp --dimension 1000000");
  const TrialResult result = RunFailing();
  EXPECT_TRUE(Failed(result, ErrorType::kResourceExhausted, "the device has room for"));
  EXPECT_LT(result.host_peak_bytes, 1 << 30);
}

TEST_F(Failures, BadFlagsStillReplaceTheResult) {
  Pack("trial", kTinyMlp);
  EXPECT_TRUE(Failed(RunFailing("--no_such_flag", 2), ErrorType::kInvalidArgument, "no_such_flag"));
  EXPECT_TRUE(
      Failed(RunFailing("--threads many", 2), ErrorType::kInvalidArgument, "--threads: 'many'"));
  EXPECT_TRUE(Failed(RunFailing("--timeout", 2), ErrorType::kInvalidArgument, "timeout"));
  EXPECT_TRUE(
      Failed(RunFailing("--rank 1"), ErrorType::kInvalidArgument, "is the context of rank 0"));
}

TEST_F(Failures, ATrialMadeForAGpuRunsOnTheCpuOnlyWhenTold) {
  Pack("trial", kTinyMlp + std::string(" --device cuda"));
  EXPECT_TRUE(Failed(RunFailing(), ErrorType::kUnavailable, "made for a GPU"));
  EXPECT_TRUE(Succeeded(Replay("trial --device cpu")));
}

TEST_F(Failures, MissingDataAndWeightsAreNamed) {
  SaveNpy("x.npy", Floats({1, 1}, {1}));
  WriteFileAtomically(Path("w"), SerializeWeight(Floats({1}, {2})));
  PackText("feed %x: f32[1,1]  param %w: f32[1]  elementwise_add(X=%x, Y=%w) -> (Out=%y)",
           "--feed x=x.npy --params w");
  fs::remove(Path("trial/data/0_x.npy"));
  EXPECT_TRUE(Failed(RunFailing(), ErrorType::kNotFound, "data/0_x.npy"));
  fs::resize_file(Path("trial/weights.pdiparams"), 10);
  EXPECT_TRUE(Failed(RunFailing(), ErrorType::kInvalidArgument,
                     "weights.pdiparams: the file is cut short"));
}

TEST_F(Failures, ALabelOutOfRangeNamesItsStepOpAndVariable) {
  SaveNpy("labels.npy", Tensor({DType::kInt64, {6}}, {0, 1, 2, 1, 0, 3}));
  PackText(R"(feed %x: f32[2,3]  feed %label: i64[2,1]
      softmax_with_cross_entropy(Logits=%x, Label=%label) -> (Loss=%each)  mean(X=%each) -> (Out=%loss))",
           "--loss loss --feed label=labels.npy");
  const TrialResult result = RunFailing();
  EXPECT_TRUE(Failed(result, ErrorType::kOutOfRange,
                     "op softmax_with_cross_entropy (writes each): element 1 of label is 3, "
                     "outside the range [0, 3)"));
  EXPECT_EQ(result.error_step, 2);
  EXPECT_EQ(result.error_rank, 0);
  EXPECT_EQ(result.losses.size(), 2U);
}

TEST_F(Failures, APlantedNaNIsTracedToItsOp) {
  SaveNpy("x.npy", Floats({4, 2}, {1, 2, 3, 4, 5, -6, 7, 8}));
  PackText(
      R"(feed %x: f32[1,2]  scale(X=%x) {scale=2} -> (Out=%twice)  sqrt(X=%twice) -> (Out=%root)
      tanh(X=%root) -> (Out=%squashed)  mean(X=%squashed) -> (Out=%loss))",
      "--loss loss --feed x=x.npy");
  const TrialResult plain = RunFailing();
  EXPECT_TRUE(Failed(plain, ErrorType::kPreconditionNotMet, "the loss (variable loss) is NaN"));
  EXPECT_EQ(plain.error_step, 2);

  const TrialResult traced = Replay("trial --check_numerics --out debug");
  EXPECT_TRUE(Failed(traced, ErrorType::kPreconditionNotMet,
                     "step 2 on rank 0: op sqrt wrote NaN at element 1 in root"));
  EXPECT_TRUE(Contains(traced.error_message, "\"model.py\", in sqrt"));
  ASSERT_TRUE(traced.bad_value.has_value());
  EXPECT_EQ(traced.bad_value->op, "sqrt");
  EXPECT_EQ(traced.bad_value->variable, "root");
  ASSERT_EQ(traced.bad_value->saved_inputs.size(), 1U);
  EXPECT_EQ(LoadNpy(traced.bad_value->saved_inputs[0]), (std::vector<double>{10, -12}));
}

TEST_F(Failures, ANaNInOneReplicasDataIsBlamedOnThatRank) {
  HostTensor x = RandomTensor({DType::kFloat32, {8, 8}}, 0);
  x.As<float>().back() = std::nanf("");
  SaveNpy("x.npy", x);
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2 --data x.npy"));
  const TrialResult result = Replay("trial --check_numerics --out debug");
  EXPECT_TRUE(Failed(result, ErrorType::kPreconditionNotMet,
                     "op read wrote NaN at element 15 in x (Out), which goes to op matmul_v2"));
  EXPECT_EQ(result.error_rank, 1);
  EXPECT_EQ(result.error_step, 1);
  EXPECT_TRUE(std::isnan(LoadNpy("debug/bad_op_inputs.1/Out.0.npy").back()));
}

TEST_F(Failures, ASegmentationFaultInTheWorker) {
  for (const int ranks : {1, 2}) {
    const auto commands = StartLongRun(ranks);
    kill(AwaitChildOf(commands.back()->pid()), SIGSEGV);
    for (const auto& command : commands) EXPECT_EQ(command->Wait().status, 1);
    const TrialResult result = ResultIn("trial");
    EXPECT_TRUE(Failed(result, ErrorType::kFatal,
                       "the worker died of SIGSEGV (Segmentation fault) in step"));
    EXPECT_EQ(result.error_rank, ranks - 1);
    EXPECT_GT(result.error_step, 2);
    EXPECT_GT(result.losses.size(), 2U);
    EXPECT_GT(result.memory.total, 0);
  }
}

TEST_F(Failures, SigtermEndsEveryRankAndItsWorker) {
  for (const int ranks : {1, 2}) {
    const auto commands = StartLongRun(ranks);
    std::vector<pid_t> workers(ranks);
    for (int rank = 0; rank < ranks; ++rank) workers[rank] = AwaitChildOf(commands[rank]->pid());
    kill(commands.back()->pid(), SIGTERM);
    for (const auto& command : commands) EXPECT_EQ(command->Wait().status, 1);
    EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kFatal, "stopped by SIGTERM"));
    EXPECT_EQ(ResultIn("trial").error_rank, ranks - 1);
    for (const pid_t worker : workers) EXPECT_FALSE(IsRunning(worker));
  }
}

TEST_F(Failures, AKilledSupervisorTakesItsWorkerAndIsALostPeer) {
  const auto commands = StartLongRun(2);
  const pid_t worker = AwaitChildOf(commands[0]->pid());
  kill(commands[0]->pid(), SIGKILL);
  EXPECT_EQ(commands[1]->Wait().status, 1);
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kUnavailable, "rank 0 was killed"));
  Await([&] { return !IsRunning(worker); });
}

TEST_F(Failures, AStallIsATimeoutOfTheRankThatStalled) {
  const auto commands = StartLongRun(2, " --timeout 2");
  kill(AwaitChildOf(commands[1]->pid()), SIGSTOP);
  for (const auto& command : commands) EXPECT_EQ(command->Wait().status, 1);
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kExecutionTimeout, "in step"));
  EXPECT_EQ(ResultIn("trial").error_rank, 1);
}

TEST_F(Failures, APeerThatNeverStartsIsNamed) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  const TrialResult result = RunFailing("--timeout 1");
  EXPECT_TRUE(Failed(result, ErrorType::kUnavailable, "rank 1 never started"));
  EXPECT_EQ(result.error_rank, 1);
}

TEST_F(Failures, ALatePeerLearnsTheFirstCause) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  fs::resize_file(Path("trial/profile_ctx.1"), 100);
  Command early(Path(""), Words(Trial(1)));
  Await([&] { return fs::exists(Path("trial/.result.json.run/report.1")); });
  EXPECT_EQ(Run(Trial(0)).status, 1);
  EXPECT_EQ(early.Wait().status, 1);
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kInvalidArgument,
                     "profile_ctx.1: the context is cut short"));
}

TEST_F(Failures, ADamagedContextKnowsItsRankByItsName) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  WriteFileAtomically(Path("trial/profile_ctx.1"), "junk");
  EXPECT_EQ(Run("shakedown-trial --ctx_filename trial/profile_ctx.1").status, 1);
  EXPECT_EQ(ResultIn("trial").error_rank, 1);
}

TEST_F(Failures, RanksOfDifferentTrialsAreRefused) {
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2"));
  for (const char* other : {" --strategy dp=2 --learning_rate 1", " --strategy dp=4"}) {
    Pack("other", kTinyMlp + std::string(other) + " --overwrite");
    fs::rename(Path("other/profile_ctx.1"), Path("trial/profile_ctx.1"));
    EXPECT_TRUE(Failed(Replay("trial"), ErrorType::kInvalidArgument, "not of one run"));
  }
}

TEST_F(Failures, TheResultNeverReplacesTheContext) {
  Pack("trial", kTinyMlp);
  EXPECT_EQ(Run(Trial() + "--result_filename trial/./profile_ctx.0").status, 1);
  EXPECT_TRUE(Succeeded(Replay("trial")));
}

TEST_F(Failures, NoOutputOfARefusedRunReplacesAnInput) {
  SaveNpy("x.npy", RandomTensor({DType::kFloat32, {8, 8}}, 0));
  Pack("trial", kTinyMlp + std::string(" --strategy dp=2 --data x.npy"));
  const fs::path data = fs::directory_iterator(Path("trial/data"))->path();
  const auto expect_kept = [&](const char* flag, const fs::path& input) {
    const std::string before = ReadFile(input);
    const std::string flags = fmt::format("--only_rank 0 {}{}", flag, input.string());
    EXPECT_EQ(Run(Trial() + flags).status, 1) << flags;
    EXPECT_TRUE(ReadFile(input) == before) << flags;
  };
  for (const bool damaged : {false, true}) {
    if (damaged) WriteFileAtomically(Path("trial/profile_ctx.0"), "junk");
    for (const char* flag : {"--trace=", "--progress=", "--fetch=x=", "--result_filename="}) {
      for (const fs::path& input : {Path("trial/profile_ctx.0"), Path("trial/profile_ctx.1"), data})
        expect_kept(flag, input);
    }
  }
}

TEST_F(Failures, TwoOutputsCannotBeOneFile) {
  Pack("trial", kTinyMlp);
  EXPECT_TRUE(Failed(RunFailing("--trace trial/./result.json"), ErrorType::kInvalidArgument,
                     "give each a file of its own"));
}

TEST_F(Failures, TimeSpentSuspendedIsNoStall) {
  const auto commands = StartLongRun(1, " --timeout 1");
  const pid_t supervisor = commands[0]->pid();
  const pid_t worker = AwaitChildOf(supervisor);
  // The worker stops first and goes on last, so the supervisor sees no progress across the gap.
  for (const auto& [pid, signal, milliseconds] : {std::tuple(worker, SIGSTOP, 150),
                                                  {supervisor, SIGSTOP, 1200},
                                                  {supervisor, SIGCONT, 150},
                                                  {worker, SIGCONT, 0}}) {
    kill(pid, signal);
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  }
  kill(supervisor, SIGTERM);
  commands[0]->Wait();
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kFatal, "SIGTERM"));
}

TEST_F(Failures, TheUsersOwnLockOnTheFolderIsNoObstacle) {
  Pack("trial", kTinyMlp);
  const Descriptor folder = Descriptor::Open(Path("trial"), O_RDONLY);
  ASSERT_EQ(flock(folder.number(), LOCK_EX), 0);
  EXPECT_EQ(Run(Trial()).status, 0);
}

TEST_F(Failures, ASecondCopyOfARunningRankIsTurnedAway) {
  const auto commands = StartLongRun(1);
  const Command::Ending second = Run(Trial());
  EXPECT_EQ(second.status, 1);
  EXPECT_TRUE(Contains(second.err, "AlreadyExistsError"));
  EXPECT_TRUE(IsRunning(commands[0]->pid()));
  EXPECT_FALSE(fs::exists(Path("trial/result.json")));
}

TEST_F(Failures, WhatAKilledRunLeftDoesNotHinderTheNext) {
  const auto commands = StartLongRun(1);
  const pid_t worker = AwaitChildOf(commands[0]->pid());
  kill(commands[0]->pid(), SIGKILL);
  commands[0]->Wait();
  Await([&] { return !IsRunning(worker); });
  EXPECT_EQ(Run(Trial() + kFewSteps).status, 0);
  EXPECT_FALSE(fs::exists(Path("trial/.result.json.run")));
}

}  // namespace
}  // namespace shakedown
