#include "tests/support/command.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/strings.h"
#include "dataloader/npy.h"
#include "tests/support/plan_checker.h"
#include "tests/support/runner.h"
#include "tuner/import/load_context.h"
#include "tuner/trial/fused_step.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {

fs::path BuildFolder() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

Command::Command(const fs::path& folder, Strings words, bool unprivileged) {
  words.front() = BuildFolder() / "bin" / words.front();
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const Descriptor out = Descriptor::Open(capture_.path() / "out", O_WRONLY | O_CREAT);
  const Descriptor err = Descriptor::Open(capture_.path() / "err", O_WRONLY | O_CREAT);
  // A planted segmentation fault must reach the supervisor as one.
  setenv("ASAN_OPTIONS", "handle_segv=0", 1);

  pid_ = fork();
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (unprivileged) prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
  dup2(out.number(), STDOUT_FILENO);
  dup2(err.number(), STDERR_FILENO);
  if (chdir(folder.c_str()) == 0) execv(arguments.front(), arguments.data());
  _exit(127);
}

Command::~Command() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

Command::Ending Command::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return {WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status),
          ReadFile(capture_.path() / "out"), ReadFile(capture_.path() / "err")};
}

namespace {

struct ProcessStatus {
  char state = 'X';
  pid_t parent = 0;

  explicit ProcessStatus(const fs::path& folder) {
    std::string line;
    std::getline(std::ifstream(folder / "stat"), line);
    std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
  }
};

}  // namespace

pid_t AwaitChildOf(pid_t parent) {
  pid_t child = 0;
  Await([&] {
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
      const std::optional<int64_t> pid = ParseInt(entry.path().filename().string());
      if (pid && ProcessStatus(entry.path()).parent == parent) child = static_cast<pid_t>(*pid);
    }
    return child != 0;
  });
  return child;
}

bool IsRunning(pid_t pid) {
  const char state = ProcessStatus(fmt::format("/proc/{}", pid)).state;
  return state != 'X' && state != 'Z';
}

void Await(const std::function<bool()>& condition) {
  for (const double deadline = Now() + 60; !condition();) {
    if (Now() > deadline) throw std::runtime_error("what the test waited for did not happen");
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

std::map<std::string, std::string> Snapshot(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    files[entry.path().lexically_relative(folder)] =
        entry.is_directory() ? "" : ReadFile(entry.path());
  }
  return files;
}

CommandTest::CommandTest() {
  SetVariable("CUDA_VISIBLE_DEVICES", "");
  SetVariable("XDG_CACHE_HOME", Path("cache"));
}

CommandTest::~CommandTest() {
  for (const auto& [name, value] : saved_variables_) {
    if (value) {
      setenv(name.c_str(), value->c_str(), 1);
    } else {
      unsetenv(name.c_str());
    }
  }
}

void CommandTest::SetVariable(const std::string& name, const std::string& value) {
  const char* const old = std::getenv(name.c_str());
  saved_variables_.emplace(name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
  setenv(name.c_str(), value.c_str(), 1);
}

Strings CommandTest::Words(const std::string& line) {
  Strings words = Split(line, ' ');
  std::erase(words, "");
  return words;
}

void CommandTest::Pack(const std::string& out, const std::string& flags) const {
  const Command::Ending ending = Run("shakedown pack --out " + out + " " + flags);
  if (ending.status != 0) throw std::runtime_error("pack failed: " + ending.err);
  if (ending.err.find("will not run") != std::string::npos) return;
  // The first and the last stage.
  for (const int rank : std::set{0, CountContexts(Path(out)) - 1}) {
    const TrialContext context = LoadContext(Path(out) / ContextFileName(rank));
    const LoadedTrial trial = LoadTrial(context, Path(out), Ops());
    for (const Program& step :
         {trial.main, FusedProgram(trial.stored_main, Ops()).Step(context.schedule)})
      EXPECT_EQ(FaultInPlan(PlanExecution(trial.startup, step, Kernels())), "") << flags;
  }
}

TrialResult CommandTest::Replay(const std::string& arguments) const {
  const Command::Ending ending = Run("shakedown replay --json " + arguments);
  TrialResult result = ParseResult(ending.out);
  EXPECT_EQ(ending.status, result.error_type ? 1 : 0) << ending.err;
  return result;
}

std::string CommandTest::FirstOutputOf(const fs::path& trial) const {
  const Program main =
      LoadTrial(LoadContext(Path(trial) / ContextFileName(0)), Path(trial), Ops()).main;
  return main.name(main.outputs.at(0));
}

void CommandTest::SaveNpy(const fs::path& name, const HostTensor& tensor) const {
  WriteFileAtomically(Path(name), SerializeNpy(tensor));
}

std::vector<double> CommandTest::LoadNpy(const fs::path& name) const {
  return Numbers(NpyFile(Path(name)).ReadAll());
}

testing::AssertionResult Succeeded(const TrialResult& result) {
  if (!result.error_type && result.throughput > 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << ToJson(result);
}

testing::AssertionResult Failed(const TrialResult& result, ErrorType type, std::string_view text) {
  if (result.error_type == type && result.throughput == -1)
    return Contains(result.error_message, text);
  return testing::AssertionFailure() << ToJson(result);
}

}  // namespace shakedown
