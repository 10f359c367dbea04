// Run settings say how to run a trial, such as its timing window, device and timeouts, while the
// context says what it runs. A setting reaches the ranks only through its flag, which run_flags.h
// declares. `launcher` has no such flag, since only the command that starts the ranks reads it.

#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "graph/attribute.h"

namespace shakedown {

struct RunSettings {
  static constexpr int64_t kMaxSteps = 10'000'000;
  using Fetches = std::vector<std::pair<std::string, std::string>>;

  // Exactly `profile_end_step` steps run, and [start, end) is timed.
  int64_t profile_start_step = 10;
  int64_t profile_end_step = 30;
  std::string device = "auto";
  // 0 for none.
  int64_t memory_limit = 0;
  // 0 shares the cores evenly among the ranks.
  int64_t threads = 0;
  // Seconds without progress.
  double timeout = 300;
  std::string trace_file;
  std::string progress_file;
  // Where the ranks of a training run stage their checkpoints; empty for an ordinary trial.
  std::string staging_folder;
  bool check_numerics = false;
  bool digest = false;
  // Moves the parameters as rounding would before step 0, to show how the model amplifies that.
  bool perturb_weights = false;
  // Step 0 gets the data and the random numbers of this step, as when training resumes.
  int64_t first_step = 0;
  // When the CPU runs collectives: "on", "off" or "late" as in Overlapping, or "auto".
  std::string overlap = "auto";
  // The one rank to run, without its peers; -1 for all.
  int64_t only_rank = -1;
  // As in GpuOptions. The CPU ignores them.
  bool no_graph = false;
  bool single_stream = false;
  bool tf32 = false;
  bool plain_kernels = false;
  // Variables of the last step, each with the .npy file to save it in.
  Fetches fetches;
  // Gives every op a launch of its own.
  bool no_fusion = false;
  // Keeps the gradient of attention on a GPU deterministic, whatever workspace that takes.
  bool deterministic = false;
  // Who draws the mask of attention dropout on a GPU: "auto" lets cuDNN, "portable" draws the CPU's
  // mask in a slower kernel, and "off" drops nothing.
  std::string attention_dropout = "auto";
  // Seconds to wait for the other ranks before step 0; 0 for `timeout`.
  double setup_timeout = 0;
  // Lets the trial's data and weights be links to files outside its folder.
  bool follow_links = false;
  // The ranks' rendezvous: "HOST:PORT", "launcher", or empty for the result's folder.
  std::string rendezvous;
  // What all ranks of a run have in common; empty for the launcher's job.
  std::string token;
  // The words of the command that starts the ranks; empty to start them on this host.
  Strings launcher;
  // With loss scaling, makes this many steps overflow and then goes on at this scale, so that the
  // first update falls in the same step as another run's.
  int64_t skip_updates = 0;
  double loss_scale_after_skips = 1;
  // Where each rank writes its profile; empty for none.
  std::string profile_folder;
  // The profile holds a digest of each value of the last step, in place of times. Such a run goes
  // on when its loss is not finite.
  bool digest_values = false;

  // Refuses an empty or impossible window.
  void CheckWindow() const;
  double SetupTimeout() const { return setup_timeout > 0 ? setup_timeout : timeout; }
  // How many of a trial's ranks run.
  int RunningRanks(int world_size) const { return only_rank < 0 ? world_size : 1; }
  int ThreadsPerRank(int world_size) const;
  // The files that these settings have a run write.
  std::vector<std::filesystem::path> OutputFiles() const;
};

// A command line that a POSIX shell reads back as these words.
std::string ShellCommand(const Strings& words);

}  // namespace shakedown
