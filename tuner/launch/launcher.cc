#include "tuner/launch/launcher.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "graph/strings.h"
#include "tuner/trial/process.h"

namespace shakedown {
namespace {

// Ranks end together, so one that outlives another, or a request to stop, by this much is stuck.
constexpr double kStragglerSeconds = 10;

int Execute(Strings words, bool quiet) {
  if (quiet) dup2(Descriptor::Open("/dev/null", O_WRONLY).number(), STDERR_FILENO);
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execv(arguments.front(), arguments.data());
  throw SystemError(errno, "cannot run " + words.front());
}

void AwaitAll(std::deque<ChildProcess>& ranks, const SignalGate& gate, Watch& watch) {
  std::optional<double> deadline;
  bool stopping = false;
  while (!deadline || Now() < *deadline) {
    const auto ended =
        std::ranges::count_if(ranks, [](ChildProcess& rank) { return rank.Poll().has_value(); });
    // A terminal's signal reaches the ranks too, which may have ended of it already.
    int signal = gate.Wait(ended == std::ssize(ranks) ? 0 : watch.should_stop ? 0.05 : 0.5);
    if (signal != 0) watch.signal = signal;
    if (ended == std::ssize(ranks)) return;
    if (signal == 0 && !stopping && watch.should_stop && watch.should_stop()) signal = SIGTERM;
    stopping = stopping || signal != 0;
    for (const ChildProcess& rank : ranks) {
      if (signal != 0) rank.Signal(signal);
    }
    if (!deadline && (ended > 0 || stopping)) deadline = Now() + kStragglerSeconds;
  }
}

}  // namespace

fs::path TrialProgram() {
  return fs::read_symlink("/proc/self/exe").parent_path() / "shakedown-trial";
}

void RequireRunnable(const fs::path& program) {
  if (access(program.c_str(), X_OK) != 0)
    throw SystemError(errno, "cannot run " + program.string());
}

TrialResult LaunchRanks(const fs::path& program, const std::vector<fs::path>& contexts,
                        const RunSettings& settings, const fs::path& result_file, Watch* watch) {
  Watch usual;
  if (watch == nullptr) watch = &usual;
  RequireRunnable(program);
  Require(settings.only_rank < std::ssize(contexts),
          "--only_rank is {}, but the trial has {} rank(s)", settings.only_rank, contexts.size());
  fs::remove(result_file);
  const SignalGate gate;
  std::deque<ChildProcess> ranks;
  for (size_t rank = 0; rank < contexts.size(); ++rank) {
    if (settings.only_rank >= 0 && static_cast<int64_t>(rank) != settings.only_rank) continue;
    const size_t started = ranks.size();
    Strings words = {
        program, fmt::format("--rank={}", rank), fmt::format("--device_id={}", started),
        "--ctx_filename=" + contexts[rank].string(), "--result_filename=" + result_file.string()};
    for (std::string& word : settings.ToArguments()) words.push_back(std::move(word));
    const bool speaks = watch->speaker >= 0 &&
                        (settings.only_rank >= 0 || watch->speaker == static_cast<int>(rank));
    ranks.emplace_back(gate, SIGTERM, [&] { return Execute(words, !speaks); });
  }
  AwaitAll(ranks, gate, *watch);

  if (!fs::exists(result_file)) {
    Strings endings;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      if (const auto& exit = ranks[rank].Poll())
        endings.push_back(fmt::format("rank {} {}", rank, exit->Describe()));
    }
    Fail(ErrorType::kFatal, "the trial left no result: {}",
         endings.empty() ? "it did not stop when asked" : Join(endings));
  }
  TrialResult result = ParseResult(ReadFile(result_file));
  if (const int signal = gate.Wait(0)) watch->signal = signal;
  return result;
}

}  // namespace shakedown
