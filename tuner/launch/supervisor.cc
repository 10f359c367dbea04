#include "tuner/launch/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/build_info.h"
#include "base/clock.h"
#include "base/process.h"
#include "base/strings.h"
#include "runtime/tracer.h"
#include "tuner/format/staging_folder.h"
#include "tuner/launch/assignment.h"
#include "tuner/launch/file_rendezvous.h"
#include "tuner/launch/paddle_launch.h"
#include "tuner/launch/tcp_rendezvous.h"
#include "tuner/trial/worker.h"

namespace shakedown {
namespace {

using Ending = RankReport::Ending;

constexpr double kPollSeconds = 0.05;
// After a failure, how long ranks that have not started yet get to come and learn of it.
constexpr double kLatePeerSeconds = 2;
// The same under Paddle, where each rank's tuner builds its programs before it starts the rank.
constexpr double kLateTrainerSeconds = 30;
// The same after a signal, when whoever sent it is waiting.
constexpr double kSignalledSeconds = 0.4;
// How long the others leave result aggregation to rank 0, so that they do not all read every
// report.
constexpr double kDeferringSeconds = 0.15;
// The least that one tensor of a checkpoint gets to reach the disk. --timeout is meant for ops.
constexpr double kSavingSeconds = 1800;

// How many processes the kernel has killed for want of memory since the host started.
int64_t OutOfMemoryKills() {
  std::ifstream counters("/proc/vmstat");
  std::string name;
  for (int64_t count = 0; counters >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

Rendezvous JoinRun(const TrialRequest& request, const Assignment& assignment,
                   const SignalGate& gate) {
  const RunSettings& settings = request.settings;
  const int ranks = settings.RunningRanks(assignment.context.world_size);
  const int rank = settings.only_rank < 0 ? assignment.context.rank : 0;
  const fs::path& result = assignment.result_file;
  return {assignment.address ? JoinOverTcp(*assignment.address, result, rank, assignment.job,
                                           settings.SetupTimeout(), gate)
                             : JoinFileRendezvous(result, rank, assignment.job),
          result, rank, ranks};
}

class Supervisor {
 public:
  Supervisor(const TrialRequest& request, const Assignment& assignment, const SignalGate& gate)
      : request_(request),
        assignment_(assignment),
        context_(assignment.context),
        gate_(gate),
        ranks_(request.settings.RunningRanks(context_.world_size)) {}

  bool Run(double started_at) {
    try {
      run_.emplace(JoinRun(request_, assignment_, gate_));
    } catch (const Error& error) {
      ReportAlone(error);
      return false;
    }
    const WorkerJob job{.context = context_,
                        .settings = request_.settings,
                        .device_id = assignment_.device_id,
                        .trial_folder = FolderOf(assignment_.context_file),
                        .output_folder = FolderOf(assignment_.result_file),
                        .run_folder = run_->connection().scratch_folder,
                        .started_at = started_at,
                        .local_ranks = assignment_.local_ranks,
                        .open_store = run_->connection().open_store};
    RankReport report{.rank = context_.rank};
    std::optional<Logger> log;
    try {
      log = OpenRankLog(job.output_folder, context_.rank);
      fs::remove_all(job.BadInputsFolder());
      log->Info(fmt::format("rank {} of {}, process {}, context {}, {}", context_.rank,
                            context_.world_size, getpid(), assignment_.context_file.string(),
                            BuildDescription()));
      if (assignment_.refusal) throw Error(*assignment_.refusal);
      Agree();
      report = Watch(job, *log);
    } catch (...) {
      report.SetFailure(CurrentError());
    }
    run_->Post(report);

    const TrialResult result = ParseResult(AwaitResult());
    if (log) log->Info(ClosingLine(result));
    return !result.error_type;
  }

 private:
  struct Interruption {
    Ending ending;
    ErrorType type;
    std::string cause;
  };

  // For a rank that could not join the others. In a folder that another run is using, the result
  // is that run's to write.
  void ReportAlone(const Error& error) const {
    if (!assignment_.address && error.type() != ErrorType::kExecutionTimeout) throw Error(error);
    const Error cause = assignment_.refusal.value_or(error);
    TrialResult result = BlankResult();
    result.error_type = cause.type();
    result.error_message = cause.what();
    if (assignment_.refusal) {
      result.error_rank = context_.rank;
    } else if (error.type() == ErrorType::kUnavailable) {
      result.error_rank = 0;
    }
    if (!assignment_.address) fs::remove(assignment_.result_file);
    CreateFileAtomically(assignment_.result_file, ToJson(result));
    RankConsole(context_.rank).Info(ClosingLine(result));
  }

  void Agree() {
    const std::string own =
        fmt::format("world size {}, seed {} and timing window [{}, {}), from `{}`",
                    context_.world_size, context_.seed, request_.settings.profile_start_step,
                    request_.settings.profile_end_step, context_.packed_with);
    const std::string first = run_->Propose(own);
    Require(first == own, "the ranks are not of one run: rank {} has {}, and another {}",
            context_.rank, own, first);
  }

  // Waits a moment, and returns the signal to end the worker for, or 0. A training run that has
  // reached its steps is asked to save and stop instead, except by SIGQUIT.
  int AwaitSignal(Heartbeat& heartbeat) const {
    int signal = gate_.Wait(kPollSeconds);
    const std::string& staging = request_.settings.staging_folder;
    if (staging.empty() || signal == SIGQUIT) return signal;
    if (signal == 0 && context_.rank == 0) signal = StagingFolder(staging).StopRequest();
    // In this order, a worker that had not reached its steps sees the request before it takes one.
    heartbeat.RequestStop(signal);
    return heartbeat.HasReachedSteps() ? 0 : signal;
  }

  // Returns when the worker has ended, or with the reason to end it.
  std::optional<Interruption> AwaitWorker(ChildProcess& worker, Heartbeat& heartbeat) {
    const RunSettings& settings = request_.settings;
    auto mark = heartbeat.Mark();
    double idle = 0;
    while (!worker.Poll()) {
      const double polled_at = Now();
      if (const int signal = AwaitSignal(heartbeat)) {
        signalled_ = true;
        return {{Ending::kSignalled, ErrorType::kFatal,
                 "the trial was stopped by " + DescribeSignal(signal)}};
      }
      if (worker.Poll()) break;
      // A much longer wait means that the whole job was suspended, which is no stall.
      idle += std::min(Now() - polled_at, 2 * kPollSeconds);
      if (const auto before = std::exchange(mark, heartbeat.Mark()); mark != before) idle = 0;
      const bool gathering = settings.setup_timeout > 0 && heartbeat.WaitsToStart();
      double limit = gathering ? settings.setup_timeout : settings.timeout;
      if (heartbeat.IsSaving()) limit = std::max(limit, kSavingSeconds);
      if (idle > limit) {
        return {{Ending::kStalled, ErrorType::kExecutionTimeout,
                 fmt::format("made no progress for {} s (--{}timeout)", limit,
                             gathering ? "setup_" : "")}};
      }
      if (ranks_ > 1 && run_->HasTrouble()) {
        // This message is shown only if the others ended by waiting for this rank.
        return {{Ending::kStopped, ErrorType::kExecutionTimeout,
                 "kept the other ranks waiting past --timeout"}};
      }
    }
    return std::nullopt;
  }

  RankReport Watch(const WorkerJob& job, const Logger& log) {
    Heartbeat heartbeat;
    const int64_t kills_before = OutOfMemoryKills();
    ChildProcess worker(gate_, SIGKILL, [&] {
      RunWorker(job, heartbeat, log);
      return 0;
    });
    const std::optional<Interruption> interruption = AwaitWorker(worker, heartbeat);
    // A suspended worker is not waiting for its peers, even if it stopped inside a collective.
    const bool suspended = worker.IsSuspended();
    const ChildProcess::Exit exit = worker.Kill();

    RankReport report{.rank = context_.rank};
    if (fs::exists(job.ReportFile())) report = ParseRankReport(ReadFile(job.ReportFile()));
    report.place = heartbeat.Where();
    report.was_waiting = heartbeat.WaitsForPeers() && !suspended;
    // A failure that the worker had already written down stands.
    const bool explained = !report.error_message.empty();
    const bool complete = report.ending == Ending::kFinished;
    // Its peers may have noticed its death, and said so, before this rank did.
    const bool cut_short = interruption && (exit.signal == SIGKILL || signalled_);
    if (cut_short && !explained && !(complete && interruption->ending == Ending::kStopped)) {
      report.SetFailure({interruption->type, interruption->cause + " " + report.place},
                        interruption->ending);
    } else if (!cut_short && !explained && (!complete || exit.signal != 0 || exit.status != 0)) {
      const bool asked = exit.signal == SIGTERM || exit.signal == SIGINT;
      report.SetFailure(Crash(exit, OutOfMemoryKills() > kills_before, report.place),
                        asked ? Ending::kSignalled : Ending::kFailed);
      report.was_waiting = report.was_waiting && asked;
    }
    report.error_step = heartbeat.step();
    report.losses = heartbeat.Losses();
    report.step_seconds = heartbeat.StepSeconds();
    report.host_peak_bytes = exit.peak_bytes;
    return report;
  }

  static Error Crash(const ChildProcess::Exit& exit, bool memory_ran_out,
                     const std::string& where) {
    const std::string advice = "; `shakedown plan` finds the strategies that need less";
    if (exit.RanOutOfMemory())
      return {ErrorType::kResourceExhausted, "the host ran out of memory " + where + advice};
    if (exit.signal == SIGKILL && memory_ran_out) {
      return {ErrorType::kResourceExhausted,
              "the host ran out of memory and killed the worker " + where + advice};
    }
    const std::string what = fmt::format("the worker {} {}", exit.Describe(), where);
    const bool was_stopped =
        exit.signal == SIGKILL || std::ranges::count(kStopSignals, exit.signal) > 0;
    return was_stopped ? Error(ErrorType::kFatal, what) : InternalError(what);
  }

  // Whichever rank first has all the reports, or tires of waiting for them, writes the result.
  std::string AwaitResult() {
    const double since = Now();
    const double late_seconds = IsOneOfPaddlesTrainers(context_)
                                    ? std::min(kLateTrainerSeconds, request_.settings.timeout)
                                    : kLatePeerSeconds;
    const auto is_given = [](const auto& report) { return report.has_value(); };
    for (double pause = 1e-4; !run_->HasConcluded(); pause = std::min(pause * 1.25, 0.02)) {
      const double waited = Now() - since;
      const bool defers = context_.rank != 0 && ranks_ > 1 && waited < kDeferringSeconds;
      if (!defers && std::ranges::all_of(run_->Collect(), is_given)) break;
      const double patience = signalled_           ? kSignalledSeconds
                              : run_->HasTrouble() ? late_seconds
                                                   : request_.settings.timeout;
      if (waited > patience) break;
      signalled_ |= gate_.Wait(pause) != 0;
    }
    return run_->Publish([&] {
      Reports reports = run_->Collect();
      for (int rank = 0; rank < std::ssize(reports); ++rank) {
        if (!reports[rank] && run_->HasJoined(rank)) reports[rank] = SilentRank(rank);
      }
      TrialResult result = AggregateResult(reports, BlankResult());
      SaveTrace(reports, result);
      return ToJson(result);
    });
  }

  TrialResult BlankResult() const {
    const bool loaded = !context_.main_program.empty();
    return {.real = ranks_ == context_.world_size,
            .world_size = context_.world_size,
            .batch_size = loaded ? context_.dataset.batch_size : 0,
            .provenance = {.run_token = run_ ? run_->token() : "",
                           .command = ShellCommand(request_.command),
                           .packed_with = context_.packed_with,
                           .model = context_.model,
                           .strategy = context_.strategy,
                           .program_hash = loaded ? ProgramHash(context_) : "",
                           .build = BuildDescription(),
                           .seed = context_.seed,
                           .settings = request_.settings}};
  }

  void SaveTrace(const Reports& reports, TrialResult& result) const {
    if (request_.settings.trace_file.empty() || assignment_.refusal) return;
    try {
      Strings traces;
      for (const std::optional<RankReport>& report : reports) {
        if (report && !report->trace.empty()) traces.push_back(report->trace);
      }
      // Another rank may have been refused because the file is one of its inputs.
      if (traces.empty()) return;
      WriteFileAtomically(request_.settings.trace_file, MergeTraces(traces));
    } catch (...) {
      if (result.error_type) return;
      const Error error = CurrentError().In("--trace");
      result.error_type = error.type();
      result.error_message = error.what();
      result.error_rank = context_.rank;
      result.throughput = result.samples_per_second = -1;
      result.model_tflops_per_second = result.hardware_tflops_per_second = -1;
    }
  }

  static std::string ClosingLine(const TrialResult& result) {
    if (result.error_type) {
      return fmt::format("failed with {}: {}", Name(*result.error_type), result.error_message);
    }
    return fmt::format("done: {:.4g} steps/s, {:.4g} samples/s", result.throughput,
                       result.samples_per_second);
  }

  const TrialRequest& request_;
  const Assignment& assignment_;
  const TrialContext& context_;
  const SignalGate& gate_;
  // The number of ranks that run.
  int ranks_;
  std::optional<Rendezvous> run_;
  bool signalled_ = false;
};

}  // namespace

bool SuperviseTrial(const TrialRequest& request) {
  const double started_at = Now();
  const SignalGate gate;
  const Assignment assignment(request);
  if (assignment.spare) return true;
  try {
    if (!request.result_file.empty()) fs::create_directories(FolderOf(request.result_file));
    return Supervisor(request, assignment, gate).Run(started_at);
  } catch (...) {
    const Error unwritable = CurrentError().In("no result could be written");
    if (!assignment.refusal) throw Error(unwritable);
    throw Error(assignment.refusal->type(),
                fmt::format("{} ({})", assignment.refusal->what(), unwritable.what()));
  }
}

}  // namespace shakedown
