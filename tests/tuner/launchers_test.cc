#include <csignal>

#include "tests/support/command.h"
#include "tuner/trial/launcher_seat.h"

namespace shakedown {
namespace {

using Variables = std::map<std::string, std::string>;

class Launchers : public CommandTest {
 protected:
  Launchers() { Pack("trial", kTinyMlp + std::string(" --strategy dp=2 --learning_rate 0")); }

  std::unique_ptr<Command> Start(const Variables& variables, const std::string& flags) {
    for (const auto& [name, value] : variables) SetVariable(name, value);
    auto command = std::make_unique<Command>(Path(""), Words("shakedown-trial " + flags));
    for (const auto& [name, value] : variables) SetVariable(name, "");
    return command;
  }
};

TEST_F(Launchers, GiveEachProcessItsRank) {
  for (const auto& [rank, size] : Variables{{"SLURM_PROCID", "SLURM_NTASKS"},
                                            {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                            {"RANK", "WORLD_SIZE"},
                                            {"PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"}}) {
    const auto first = Start({{rank, "0"}, {size, "2"}}, "--ctx_filename trial");
    const auto second = Start({{rank, "1"}, {size, "2"}}, "--ctx_filename trial/profile_ctx.0");
    EXPECT_TRUE(Contains(second->Wait().err, "rank 1 of 2")) << rank;
    EXPECT_EQ(first->Wait().status, 0) << rank;
    EXPECT_TRUE(Succeeded(ResultIn("trial")));
  }
}

TEST_F(Launchers, YieldToAnExplicitRank) {
  const auto first = Start({{"RANK", "0"}, {"WORLD_SIZE", "2"}}, "--ctx_filename trial --rank 1");
  const auto second = Start({{"RANK", "1"}, {"WORLD_SIZE", "2"}}, "--ctx_filename trial --rank 0");
  EXPECT_TRUE(Contains(first->Wait().err, "rank 1 of 2"));
  EXPECT_EQ(second->Wait().status, 0);
  // The ranks that replay starts are not the launcher's.
  SetVariable("RANK", "1");
  SetVariable("WORLD_SIZE", "2");
  EXPECT_TRUE(Succeeded(Replay("trial")));
}

TEST_F(Launchers, MustStartAsManyProcessesAsThereAreRanks) {
  const Variables three = {{"RANK", "2"}, {"WORLD_SIZE", "3"}};
  EXPECT_EQ(Start(three, "--ctx_filename trial --allow_spares")->Wait().status, 0);
  EXPECT_FALSE(fs::exists(Path("trial/result.json")));
  EXPECT_EQ(Start(three, "--ctx_filename trial --timeout 0.1")->Wait().status, 1);
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kInvalidArgument,
                     "torchrun started 3 process(es), but the trial has 2 rank(s)"));
}

TEST_F(Launchers, TheInnermostCountsAndABatchScriptIsNone) {
  for (const auto& [name, value] : Variables{{"SLURM_JOB_ID", "7"},
                                             {"SLURM_PROCID", "9"},
                                             {"SLURM_NTASKS", "10"},
                                             {"SLURM_NODEID", "3"},
                                             {"SLURM_LOCALID", "2"},
                                             {"SLURM_STEP_TASKS_PER_NODE", "2(x2),3(x2)"}})
    SetVariable(name, value);
  EXPECT_FALSE(LauncherSeat::Find().has_value());
  SetVariable("SLURM_STEP_ID", "0");
  EXPECT_EQ(LauncherSeat::Find().value().local_size, 3);
  EXPECT_EQ(LauncherSeat::Find().value().DeviceId(), 2);
  SetVariable("CUDA_VISIBLE_DEVICES", "5");
  EXPECT_EQ(LauncherSeat::Find().value().DeviceId(), 0);
  SetVariable("RANK", "1");
  SetVariable("WORLD_SIZE", "4");
  EXPECT_EQ(LauncherSeat::Find().value().launcher, "torchrun");
}

TEST_F(Launchers, ARankOfAnotherJobIsRefusedAndDoesNoHarm) {
  const auto first = Start({}, "--ctx_filename trial --rank 0 --token today");
  Await([&] { return fs::exists(Path("trial/rank.0.log")); });
  const Command::Ending stale = Start({}, "--ctx_filename trial --rank 1 --token before")->Wait();
  EXPECT_TRUE(Contains(stale.err, "AlreadyExistsError"));
  EXPECT_EQ(Start({}, "--ctx_filename trial --rank 1 --token today")->Wait().status, 0);
  EXPECT_EQ(first->Wait().status, 0);
}

TEST_F(Launchers, TheSetUpHasADeadlineOfItsOwn) {
  EXPECT_EQ(Start({}, "--ctx_filename trial --setup_timeout 0.3")->Wait().status, 1);
  EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kUnavailable, "0.3 s (--setup_timeout)"));
  EXPECT_EQ(ResultIn("trial").error_rank, 1);
}

TEST_F(Launchers, OneThatFailsIsQuoted) {
  const Command::Ending ending = Command(Path(""), {"shakedown", "replay", "trial", "--launcher",
                                                    "sh -c 'echo no room for {ranks}; exit 3'"})
                                     .Wait();
  EXPECT_EQ(ending.status, 1);
  for (const char* part : {"UnavailableError", "exited with status 3", "no room for 2"})
    EXPECT_TRUE(Contains(ending.err, part));
  EXPECT_TRUE(
      Contains(Run("shakedown bench -g 2 --launcher absent --json").out, "cannot run absent"));
}

}  // namespace
}  // namespace shakedown
