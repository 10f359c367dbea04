#include "tuner/format/run_flags.h"

#include "base/flag_values.h"
#include "comm/tcp/connection.h"

namespace shakedown {

namespace {

template <typename T, typename Parse>
RunFlag::Reader ReadAs(const Parse& parse) {
  return [parse = std::decay_t<Parse>(parse)](const RunFlag::Member& member,
                                              const std::string& text, RunSettings& settings) {
    settings.*std::get<T RunSettings::*>(member) = parse(text);
  };
}

RunFlag::Reader ReadWhole(int64_t least, int64_t most = INT32_MAX) {
  return ReadAs<int64_t>([=](const std::string& text) { return WholeNumber(text, least, most); });
}

RunFlag::Reader ReadChoice(const Strings& choices) {
  return ReadAs<std::string>([=](const std::string& text) { return OneOf(text, choices); });
}

RunFlag::Reader ReadText() { return ReadAs<std::string>(std::identity()); }

double PositiveSeconds(const std::string& text) {
  Require(NonNegativeNumber(text) > 0, "it must be more than 0");
  return NonNegativeNumber(text);
}

double LossScaleIn(const std::string& text) {
  Require(NonNegativeNumber(text) >= 1, "it must be at least 1");
  return NonNegativeNumber(text);
}

std::string RendezvousIn(const std::string& text) {
  if (text != "launcher") Address::Parse(text);
  return text;
}

void AddFetch(const RunFlag::Member& /*member*/, const std::string& text, RunSettings& settings) {
  settings.fetches.push_back(NameAndValue(text));
}

constexpr bool kRecorded = true;

std::vector<RunFlag> FlagsOfHowToRun() {
  using enum RunFlag::Group;
  using S = RunSettings;
  return {
      {kWindow, "profile_start_step", &S::profile_start_step, "N", ReadWhole(0),
       "First step that is timed (default 10)", kRecorded},
      {kWindow, "profile_end_step", &S::profile_end_step, "N", ReadWhole(0),
       "Number of steps to run; timing ends here (default 30)", kRecorded},
      {kDevice, "device", &S::device, "auto|cpu|cuda", ReadChoice({"auto", "cpu", "cuda"}),
       "Where to run (default auto). auto never runs on the CPU a trial made for a GPU", kRecorded},
      {kDevice, "memory_limit", &S::memory_limit, "SIZE", ReadAs<int64_t>(ByteSize),
       "Refuse a rank that needs more, such as 512MiB or 80GB", kRecorded},
      {kThreads, "threads", &S::threads, "N", ReadWhole(1, 1024),
       "CPU threads for each rank (default: OMP_NUM_THREADS, or its share of the cores)",
       !kRecorded, "cpu"},
      {kExecution, "timeout", &S::timeout, "SECONDS", ReadAs<double>(PositiveSeconds),
       "Give up after this long without progress (default 300)", kRecorded},
      {kExecution, "setup_timeout", &S::setup_timeout, "SECONDS", ReadAs<double>(PositiveSeconds),
       "Wait this long for the other ranks before step 0 (default: --timeout)"},
      {kExecution, "overlap", &S::overlap, "auto|on|off|late",
       ReadChoice({"auto", "on", "off", "late"}),
       "Whether the CPU runs collectives on a thread of their own (default auto: if there is a "
       "core for it). late is for tests",
       kRecorded, "cpu"},
      {kExecution,
       "no_fusion",
       &S::no_fusion,
       "",
       {},
       "Run the program op by op, as it is stored",
       kRecorded}};
}

std::vector<RunFlag> FlagsOfGpusAndHosts() {
  using enum RunFlag::Group;
  using S = RunSettings;
  return {
      {kGpu,
       "tf32",
       &S::tf32,
       "",
       {},
       "Let fp32 matmuls and convolutions round their inputs to TF32",
       kRecorded,
       "cuda"},
      {kGpu,
       "deterministic",
       &S::deterministic,
       "",
       {},
       "Give the same bits in every run, even where attention then needs over 1 GiB of workspace",
       kRecorded,
       "cuda"},
      {kGpu, "attention_dropout", &S::attention_dropout, "auto|portable|off",
       ReadChoice({"auto", "portable", "off"}),
       "Let cuDNN draw the mask of attention dropout (default auto), draw the CPU's mask in a "
       "slower "
       "kernel, or drop nothing",
       kRecorded},
      {kGpu,
       "no_graph",
       &S::no_graph,
       "",
       {},
       "Launch each kernel from the host, not a step as one CUDA graph",
       kRecorded,
       "cuda"},
      {kGpu,
       "single_stream",
       &S::single_stream,
       "",
       {},
       "Run kernels, collectives and copies in order on one stream",
       kRecorded,
       "cuda"},
      {kGpu,
       "plain_kernels",
       &S::plain_kernels,
       "",
       {},
       "Use Shakedown's own kernels in place of cuBLASLt's and cuDNN's",
       kRecorded,
       "cuda"},
      {kRendezvous, "rendezvous", &S::rendezvous, "HOST:PORT|launcher",
       ReadAs<std::string>(RendezvousIn),
       "Rendezvous at this address of rank 0's host, or one port above the launcher's (default: in "
       "the result's folder)"},
      {kToken, "token", &S::token, "TEXT", ReadText(),
       "Refuse ranks that give another (default: SHAKEDOWN_TOKEN, or the launcher's job). A "
       "--rendezvous beyond loopback needs one"}};
}

std::vector<RunFlag> FlagsForDebugging() {
  using enum RunFlag::Group;
  using S = RunSettings;
  return {{kChange, "only_rank", &S::only_rank, "R", ReadWhole(0),
           "Run this rank alone. Its memory is real, but not its losses or speed", kRecorded},
          {kChange, "first_step", &S::first_step, "N", ReadWhole(0),
           "Give step 0 the data and dropout masks of this step", kRecorded},
          {kChange,
           "nudge_weights",
           &S::perturb_weights,
           "",
           {},
           "Perturb the weights by as much as rounding does, to see how the model amplifies that",
           kRecorded},
          {kChange, "skip_updates", &S::skip_updates, "N", ReadWhole(0),
           "In fp16, make the first N steps overflow", kRecorded},
          {kChange, "loss_scale_after_skips", &S::loss_scale_after_skips, "X",
           ReadAs<double>(LossScaleIn), "The loss scale that follows those steps (default 1)",
           kRecorded},
          {kChange,
           "follow_links",
           &S::follow_links,
           "",
           {},
           "Read data and weights through links that leave the trial's folder"},
          {kProgress, "progress", &S::progress_file, "FILE", ReadText(),
           "Write a JSON line as each step ends"},
          {kRecord, "trace", &S::trace_file, "FILE", ReadText(),
           "Write a Chrome trace of the timed steps"},
          {kRecord, "staging_folder", &S::staging_folder, "DIR", ReadText(),
           "Stage checkpoints there, for `shakedown train`"},
          {kRecord, "profile_folder", &S::profile_folder, "DIR", ReadText(),
           "Record each launch's time and the memory peak there, for `shakedown profile`"},
          {kRecord,
           "digest_values",
           &S::digest_values,
           "",
           {},
           "Record there a digest of each value of the last step, in place of the times"},
          {kRecord, "fetch", &S::fetches, "VAR=F.npy", AddFetch,
           "Save a variable of the last step. May be repeated"},
          {kRecord,
           "check_numerics",
           &S::check_numerics,
           "",
           {},
           "Stop at the first NaN or infinity, name its op, and save that op's inputs",
           kRecorded},
          {kRecord,
           "digest",
           &S::digest,
           "",
           {},
           "Add a digest of the first update and its gradients to the result"}};
}

}  // namespace

const std::vector<RunFlag>& RunFlags() {
  static const std::vector<RunFlag> flags = [] {
    std::vector<RunFlag> all = FlagsOfHowToRun();
    for (RunFlag& flag : FlagsOfGpusAndHosts()) all.push_back(std::move(flag));
    for (RunFlag& flag : FlagsForDebugging()) all.push_back(std::move(flag));
    return all;
  }();
  return flags;
}

Strings ToArguments(const RunSettings& settings) {
  const RunSettings defaults;
  Strings words;
  for (const RunFlag& flag : RunFlags()) {
    const auto add = [&]<typename T>(T RunSettings::*member) {
      const T& value = settings.*member;
      if (value == defaults.*member) return;
      if constexpr (std::is_same_v<T, bool>) {
        words.push_back("--" + flag.name);
      } else if constexpr (std::is_same_v<T, RunSettings::Fetches>) {
        for (const auto& [variable, file] : value)
          words.push_back(fmt::format("--{}={}={}", flag.name, variable, file));
      } else {
        words.push_back(fmt::format("--{}={}", flag.name, value));
      }
    };
    std::visit(add, flag.member);
  }
  return words;
}

}  // namespace shakedown
