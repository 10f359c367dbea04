// The worker runs one rank from its context to its last step, in a child process of its supervisor.
// Losses and step times go on the heartbeat page, and all else, a failure included, into the report
// file. After a failure RunWorker may exit the process without returning, since a thread could be
// stuck in a collective.

#pragma once

#include "tuner/format/context.h"
#include "tuner/format/rank_log.h"
#include "tuner/format/rank_report.h"
#include "tuner/format/run_settings.h"
#include "tuner/trial/heartbeat.h"

namespace shakedown {

// What a supervisor hands to its worker.
struct WorkerJob {
  const TrialContext& context;
  const RunSettings& settings;
  int device_id = 0;
  // Where the context's relative paths start.
  fs::path trial_folder;
  // Where the result and the logs go.
  fs::path output_folder;
  // Gone after the run.
  fs::path run_folder;
  double started_at = 0;
  // The number of ranks that share this host's cores and memory.
  int local_ranks = 1;
  std::function<std::unique_ptr<Store>()> open_store;

  // The worker's report: written once it has a plan, and again at its end.
  fs::path ReportFile() const { return run_folder / fmt::format("worker.{}", context.rank); }
  fs::path BadInputsFolder() const {
    return output_folder / fmt::format("bad_op_inputs.{}", context.rank);
  }
};

void RunWorker(const WorkerJob& job, Heartbeat& heartbeat, const Logger& log);

}  // namespace shakedown
