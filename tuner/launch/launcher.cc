#include "tuner/launch/launcher.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <csignal>
#include <deque>

#include "base/clock.h"
#include "base/process.h"
#include "base/strings.h"
#include "tuner/format/run_flags.h"
#include "tuner/format/staging_folder.h"
#include "tuner/launch/run_token.h"
#include "tuner/trial/launch_environment.h"

namespace shakedown {
namespace {

// Ranks end together, so one that outlives another, or a request to stop, by this much is stuck.
constexpr double kStragglerSeconds = 10;
// A rank that ends with no result was killed. If that was before the rendezvous, the others cannot
// know, so they are stopped after this long.
constexpr double kOrphanedSeconds = 1;

int Execute(Strings words) {
  LaunchEnvironment::Forget();
  // A caller may be holding signals back, and the new program would inherit that.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  throw SystemError(errno, "cannot run " + words.front());
}

// Returns whether the ranks will save and then stop by themselves. They get no signal then, since a
// launcher that passes one on soon kills them.
bool AskToSaveAndStop(const RunSettings& settings, int signal) {
  if (settings.staging_folder.empty() || signal == SIGQUIT) return false;
  const StagingFolder staging(settings.staging_folder);
  staging.RequestStop(signal);
  return staging.HasStarted() && staging.StopRequest() != 0;
}

void AwaitAll(std::deque<ChildProcess>& children, const RunSettings& settings,
              const fs::path& outcome, const SignalGate& gate, Watch& watch) {
  constexpr double kNever = HUGE_VAL;
  double ending_since = kNever;
  double stopping_since = kNever;
  while (Now() < stopping_since + kStragglerSeconds) {
    const auto ended = std::ranges::count_if(
        children, [](ChildProcess& child) { return child.Poll().has_value(); });
    // A terminal's signal reaches the ranks too, which may have ended of it already.
    int signal = gate.Wait(ended == std::ssize(children) ? 0 : 0.05);
    if (signal != 0) watch.signal = signal;
    if (ended == std::ssize(children)) return;

    const bool done = fs::exists(outcome);
    if (done || ended > 0) ending_since = std::min(ending_since, Now());
    const bool overdue = Now() > ending_since + (done ? kStragglerSeconds : kOrphanedSeconds);
    if (done && overdue && children.size() > 1) return;
    if (signal == 0 && stopping_since == kNever &&
        (overdue || (watch.should_stop && watch.should_stop())))
      signal = SIGTERM;
    if (signal == 0 || (!overdue && AskToSaveAndStop(settings, signal))) continue;
    stopping_since = std::min(stopping_since, Now());
    for (const ChildProcess& child : children) child.Signal(signal);
  }
}

Strings TrialCommand(const fs::path& program, Strings words, const RunSettings& settings,
                     const fs::path& result_file) {
  words.insert(words.begin(), fs::absolute(program));
  words.push_back("--result_filename=" + result_file.string());
  for (std::string& word : ToArguments(settings)) words.push_back(std::move(word));
  return words;
}

void RunHere(const fs::path& program, const std::vector<fs::path>& contexts,
             const RunSettings& settings, const fs::path& result_file, Watch& watch) {
  const SignalGate gate;
  const RunToken token(settings, FolderOf(result_file));
  std::deque<ChildProcess> ranks;
  for (size_t rank = 0; rank < contexts.size(); ++rank) {
    if (settings.only_rank >= 0 && static_cast<int64_t>(rank) != settings.only_rank) continue;
    Strings words =
        TrialCommand(program,
                     {fmt::format("--rank={}", rank), fmt::format("--device_id={}", ranks.size()),
                      "--ctx_filename=" + contexts[rank].string()},
                     settings, result_file);
    if (!settings.rendezvous.empty()) words.push_back(token.Argument());
    const bool speaks =
        watch.speaker >= 0 && (settings.only_rank >= 0 || watch.speaker == static_cast<int>(rank));
    // On SIGTERM the ranks of a `train` that was killed would keep their devices while they save.
    ranks.emplace_back(gate, settings.staging_folder.empty() ? SIGTERM : SIGKILL, [&] {
      // NCCL logs to standard output, which holds the command's own result.
      dup2(STDERR_FILENO, STDOUT_FILENO);
      if (!speaks) dup2(Descriptor::Open("/dev/null", O_WRONLY).number(), STDERR_FILENO);
      return Execute(words);
    });
  }
  AwaitAll(ranks, settings, result_file, gate, watch);
  if (const int signal = gate.Wait(0)) watch.signal = signal;
  if (fs::exists(result_file)) return;

  // A test write, so that a full or read-only disk is reported as the cause.
  const ScratchFolder probe(FolderOf(result_file), ".shakedown-");
  Within("the trial left no result",
         [&] { WriteFileAtomically(probe.path() / "room", std::string(1 << 16, ' ')); });
  Strings endings;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (const auto& exit = ranks[rank].Poll())
      endings.push_back(fmt::format("rank {} {}", rank, exit->Describe()));
  }
  Fail(ErrorType::kFatal, "the trial left no result: {}",
       endings.empty() ? "it did not stop when asked" : Join(endings));
}

}  // namespace

fs::path TrialProgram() {
  return fs::read_symlink("/proc/self/exe").parent_path() / "shakedown-trial";
}

void RequireRunnable(const fs::path& program) {
  if (access(program.c_str(), X_OK) != 0)
    throw SystemError(errno, "cannot run " + program.string());
}

ScratchFolder ScratchForRanks(const RunSettings& settings) {
  return settings.launcher.empty() ? ScratchFolder()
                                   : ScratchFolder(fs::current_path(), ".shakedown-");
}

void RunThroughLauncher(const RunSettings& settings, const Strings& words, int ranks,
                        const fs::path& outcome, Watch& watch) {
  constexpr size_t kBytesShown = 600;
  Strings command = settings.launcher;
  for (std::string& word : command) boost::replace_all(word, "{ranks}", std::to_string(ranks));
  command.insert(command.end(), words.begin(), words.end());
  const fs::path log_file = FolderOf(outcome) / "launcher.log";
  const Descriptor log = Descriptor::Open(log_file, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND);

  const SignalGate gate;
  std::deque<ChildProcess> launcher;
  launcher.emplace_back(gate, SIGTERM, [&] {
    // Out of reach of the terminal's Ctrl-C, on which it would kill the ranks before they save.
    if (!settings.staging_folder.empty()) setpgid(0, 0);
    // Launchers pass their input on to rank 0.
    dup2(Descriptor::Open("/dev/null", O_RDONLY).number(), STDIN_FILENO);
    dup2(log.number(), STDOUT_FILENO);
    dup2(log.number(), STDERR_FILENO);
    return Execute(command);
  });
  AwaitAll(launcher, settings, outcome, gate, watch);
  if (const int signal = gate.Wait(0)) watch.signal = signal;
  if (fs::exists(outcome)) return;
  const std::string said = ReadFile(log_file);
  Fail(ErrorType::kUnavailable,
       "the launcher {} {} and left no {}, which all hosts must see. It said: {}", command.front(),
       launcher.front().Kill().Describe(), outcome.string(),
       said.empty() ? "nothing" : said.substr(said.size() - std::min(said.size(), kBytesShown)));
}

TrialResult LaunchRanks(const fs::path& program, const std::vector<fs::path>& contexts,
                        const RunSettings& settings, const fs::path& result_file, Watch* watch) {
  Watch usual;
  if (watch == nullptr) watch = &usual;
  RequireRunnable(program);
  Require(settings.only_rank < std::ssize(contexts),
          "--only_rank is {}, but the trial has {} rank(s)", settings.only_rank, contexts.size());
  fs::remove(result_file);
  if (settings.launcher.empty()) {
    RunHere(program, contexts, settings, result_file, *watch);
  } else {
    Require(settings.only_rank < 0, "--only_rank runs on this host, and takes no --launcher");
    const RunToken token(settings, FolderOf(result_file));
    const Strings words =
        TrialCommand(program,
                     {"--ctx_filename=" + fs::absolute(FolderOf(contexts.front())).string(),
                      "--allow_spares", token.Argument()},
                     settings, fs::absolute(result_file));
    RunThroughLauncher(settings, words, static_cast<int>(contexts.size()), result_file, *watch);
  }
  return ParseResult(ReadFile(result_file));
}

}  // namespace shakedown
