#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "base/process.h"
#include "tests/support/command.h"
#include "tuner/launch/run_token.h"
#include "tuner/trial/launch_environment.h"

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
                                            {"PMI_RANK", "PMI_SIZE"},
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
  EXPECT_FALSE(LaunchEnvironment::Find().has_value());
  SetVariable("SLURM_STEP_ID", "0");
  EXPECT_EQ(LaunchEnvironment::Find().value().local_size, 3);
  EXPECT_EQ(LaunchEnvironment::Find().value().DeviceId(), 2);
  SetVariable("CUDA_VISIBLE_DEVICES", "5");
  EXPECT_EQ(LaunchEnvironment::Find().value().DeviceId(), 0);
  SetVariable("RANK", "1");
  SetVariable("WORLD_SIZE", "4");
  EXPECT_EQ(LaunchEnvironment::Find().value().launcher, "torchrun");
}

TEST_F(Launchers, MpichCountsInsideSlurmUnlessItsVariablesAreSruns) {
  for (const auto& [name, value] : Variables{
           {"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "4"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "4"}})
    SetVariable(name, value);
  EXPECT_EQ(LaunchEnvironment::Find().value().launcher, "Slurm");
  SetVariable("MPI_LOCALRANKID", "0");
  SetVariable("MPI_LOCALNRANKS", "2");
  const LaunchEnvironment launch = LaunchEnvironment::Find().value();
  EXPECT_EQ(launch.launcher, "MPICH");
  EXPECT_EQ(launch.local_rank, 0);
  EXPECT_EQ(launch.local_size, 2);
}

TEST_F(Launchers, AShellInsideASlurmStepIsNone) {
  for (const auto& [name, value] : Variables{{"SLURM_JOB_ID", "7"},
                                             {"SLURM_PROCID", "0"},
                                             {"SLURM_NTASKS", "4"},
                                             {"SLURM_STEP_ID", "4294967290"}})
    SetVariable(name, value);
  EXPECT_FALSE(LaunchEnvironment::Find().has_value());

  SetVariable("SLURM_STEP_ID", "0");
  SetVariable("SLURM_PTY_PORT", "40405");
  const auto is_launch = [&](bool has_terminal, bool is_the_task) {
    const SignalGate gate;
    ChildProcess process(gate, SIGKILL, [&] {
      setsid();
      SetVariable("SLURM_TASK_PID", std::to_string(is_the_task ? getpid() : getppid()));
      const int terminal = posix_openpt(O_RDWR);
      unlockpt(terminal);
      if (has_terminal) ioctl(open(ptsname(terminal), O_RDWR), TIOCSCTTY, 0);
      std::signal(SIGHUP, SIG_IGN);
      return LaunchEnvironment::Find() ? 1 : 0;
    });
    Await([&] { return process.Poll().has_value(); });
    return process.Kill().status == 1;
  };
  EXPECT_FALSE(is_launch(true, false)) << "typed in srun --pty bash";
  EXPECT_TRUE(is_launch(false, false)) << "in a script that an srun typed there runs";
  EXPECT_TRUE(is_launch(true, true)) << "srun --pty shakedown-trial";
}

TEST_F(Launchers, ARendezvousBeyondLoopbackNeedsAToken) {
  for (const char* address : {"0.0.0.0:29400", "node-1.invalid:29400"}) {
    const std::string flags = fmt::format("--ctx_filename trial --rendezvous {} --rank ", address);
    const auto first = Start({}, flags + "0");
    EXPECT_EQ(Start({}, flags + "1")->Wait().status, 1);
    EXPECT_EQ(first->Wait().status, 1);
    EXPECT_TRUE(Failed(ResultIn("trial"), ErrorType::kInvalidArgument, "needs a token"));
  }
}

TEST_F(Launchers, ATokenComesInThreeWaysAndShowsNowhere) {
  const std::string secret = "open-sesame";
  Pack("four", kTinyMlp + std::string(" --strategy dp=4"));
  WriteFileAtomically(Path("secret"), secret + "\r\n");
  const std::string flags = "--ctx_filename four --rank ";
  const std::array ranks = {Start({}, flags + "0 --token " + secret),
                            Start({}, flags + "1 --token=" + secret),
                            Start({{"SHAKEDOWN_TOKEN", secret}}, flags + "2")};
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    Await([&] { return fs::exists(Path(fmt::format("four/rank.{}.log", rank))); });
    std::string listed;
    std::getline(std::ifstream(fmt::format("/proc/{}/cmdline", ranks[rank]->pid())), listed);
    EXPECT_TRUE(Contains(listed, "--ctx_filename"));
    EXPECT_FALSE(Contains(listed, secret));
  }
  EXPECT_FALSE(Contains(ReadFile(Path("four/.result.json.run/job")), secret));
  EXPECT_EQ(Start({}, flags + "3 --token_file secret")->Wait().status, 0);
  for (const auto& rank : ranks) EXPECT_FALSE(Contains(rank->Wait().err, secret));
  for (const auto& [name, bytes] : Snapshot(Path("four")))
    EXPECT_FALSE(Contains(bytes, secret)) << name;
}

TEST_F(Launchers, AMintedTokenForAnAddressIsInAPrivateFile) {
  fs::path file;
  {
    const RunToken token({.rendezvous = "launcher"}, Path("out"));
    ASSERT_TRUE(token.Argument().starts_with("--token_file="));
    file = token.Argument().substr(token.Argument().find('=') + 1);
    EXPECT_EQ(ReadFile(file).size(), 32U);
    EXPECT_EQ(fs::status(FolderOf(file)).permissions() & fs::perms::all, fs::perms::owner_all);
  }
  EXPECT_TRUE(fs::is_empty(Path("out")));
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
