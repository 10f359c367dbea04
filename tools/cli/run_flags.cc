#include "tools/cli/run_flags.h"

#include "comm/tcp/connection.h"

namespace shakedown {
namespace {

Flags::Setter SetSeconds(double& seconds) {
  return [&](const std::string& text) {
    Require(NonNegativeNumber(text) > 0, "it must be more than 0");
    seconds = NonNegativeNumber(text);
  };
}

}  // namespace

void AddThreadsFlag(Flags& flags, RunSettings& settings) {
  flags.Add("threads", "N",
            "CPU threads for each rank (default: OMP_NUM_THREADS, or its share of the cores)",
            SetWhole(settings.threads, 1, 1024));
}

void AddDeviceFlags(Flags& flags, RunSettings& settings) {
  flags.Add("device", "auto|cpu|cuda",
            "Where to run (default auto). auto never runs on the CPU a trial made for a GPU",
            [&](const std::string& text) {
              settings.device = OneOf(text, {"auto", "cpu", "cuda"});
            });
  flags.Add("memory_limit", "SIZE", "Refuse a rank that needs more, such as 512MiB or 80GB",
            [&](const std::string& text) { settings.memory_limit = ByteSize(text); });
  AddThreadsFlag(flags, settings);
}

void AddExecutionFlags(Flags& flags, RunSettings& settings) {
  flags.Add("timeout", "SECONDS", "Give up after this long without progress (default 300)",
            SetSeconds(settings.timeout));
  flags.Add("setup_timeout", "SECONDS",
            "Wait this long for the other ranks before step 0 (default: --timeout)",
            SetSeconds(settings.setup_timeout));
  flags.Add("overlap", "auto|on|off|late",
            "Whether the CPU runs collectives on a thread of their own (default auto: if there is "
            "a core for it). late is for tests",
            [&](const std::string& text) {
              settings.overlap = OneOf(text, {"auto", "on", "off", "late"});
            });
  flags.AddSwitch("no_fusion", "Give every op a launch of its own", settings.no_fusion);

  flags.Section("On a GPU");
  flags.AddSwitch("tf32", "Let fp32 matmuls and convolutions round their inputs to TF32",
                  settings.tf32);
  flags.AddSwitch("no_graph", "Launch each kernel from the host, not a step as one CUDA graph",
                  settings.no_graph);
  flags.AddSwitch("single_stream", "Run kernels, collectives and copies in order on one stream",
                  settings.single_stream);
  flags.AddSwitch("plain_kernels", "Use Shakedown's own kernels in place of cuBLASLt's and cuDNN's",
                  settings.plain_kernels);
}

void AddTimingFlags(Flags& flags, RunSettings& settings) {
  flags.Section("How to run");
  flags.Add("profile_start_step", "N", "First step that is timed (default 10)",
            SetWhole(settings.profile_start_step, 0));
  flags.Add("profile_end_step", "N", "Number of steps to run; timing ends here (default 30)",
            SetWhole(settings.profile_end_step, 0));
  AddDeviceFlags(flags, settings);
  AddExecutionFlags(flags, settings);
}

void AddRendezvousFlag(Flags& flags, RunSettings& settings) {
  flags.Add("rendezvous", "HOST:PORT|launcher",
            "Meet at this address of rank 0's host, or one port above the launcher's (default: in "
            "the result's folder)",
            [&](const std::string& text) {
              if (text != "launcher") Address::Parse(text);
              settings.rendezvous = text;
            });
}

void AddLauncherFlags(Flags& flags, RunSettings& settings) {
  flags.Section("On several hosts");
  flags.Add("launcher", "COMMAND",
            "Start each trial's ranks with this, such as 'srun -n {ranks}' or 'mpirun -n 8'",
            [&](const std::string& text) { settings.launcher = CommandWords(text); });
  AddRendezvousFlag(flags, settings);
}

void AddProgressFlag(Flags& flags, RunSettings& settings) {
  flags.Add("progress", "FILE", "Write a JSON line as each step ends",
            SetText(settings.progress_file));
}

void AddRunFlags(Flags& flags, RunSettings& settings) {
  AddTimingFlags(flags, settings);

  flags.Section("What to change");
  flags.Add("only_rank", "R",
            "Run this rank alone. Its memory is real, but not its losses or speed",
            SetWhole(settings.only_rank, 0));
  flags.Add("first_step", "N", "Give step 0 the data and dropout masks of this step",
            SetWhole(settings.first_step, 0));
  flags.AddSwitch(
      "nudge_weights",
      "Move the weights by as much as rounding does, to see how the model amplifies that",
      settings.perturb_weights);
  flags.Add("skip_updates", "N", "In fp16, make the first N steps overflow",
            SetWhole(settings.skip_updates, 0));
  flags.Add("loss_scale_after_skips", "X", "The loss scale that follows those steps (default 1)",
            [&](const std::string& text) {
              settings.loss_scale_after_skips = NonNegativeNumber(text);
              Require(settings.loss_scale_after_skips >= 1, "it must be at least 1");
            });

  flags.AddSwitch("follow_links",
                  "Read data and weights through links that leave the trial's folder",
                  settings.follow_links);

  flags.Section("What to record");
  flags.Add("trace", "FILE", "Write a Chrome trace of the timed steps",
            SetText(settings.trace_file));
  AddProgressFlag(flags, settings);
  flags.Add("staging_folder", "DIR", "Stage checkpoints there, for `shakedown train`",
            SetText(settings.staging_folder));
  flags.Add("fetch", "VAR=F.npy", "Save a variable of the last step. May be repeated",
            [&](const std::string& text) { settings.fetches.push_back(NameAndValue(text)); });
  flags.AddSwitch("check_numerics",
                  "Stop at the first NaN or infinity, name its op, and save that op's inputs",
                  settings.check_numerics);
  flags.AddSwitch("digest", "Add a digest of the first update and its gradients to the result",
                  settings.digest);
}

}  // namespace shakedown
