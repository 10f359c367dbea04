#include "tuner/trial/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "graph/strings.h"
#include "runtime/tracer.h"
#include "tuner/trial/build_info.h"
#include "tuner/trial/paddle_launch.h"
#include "tuner/trial/process.h"
#include "tuner/trial/run_folder.h"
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
constexpr double kSignalledSeconds = 0.25;

bool AnyEndedBadly(const Reports& reports) {
  return std::ranges::any_of(
      reports, [](const auto& report) { return report && report->ending != Ending::kFinished; });
}

// How many processes the kernel has killed for want of memory since the host started.
int64_t OutOfMemoryKills() {
  std::ifstream counters("/proc/vmstat");
  std::string name;
  for (int64_t count = 0; counters >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

// The request with its context read, as far as that is possible.
struct Assignment {
  TrialContext context;
  fs::path result_file;
  // Why the rank cannot run at all.
  std::optional<Error> refusal;

  explicit Assignment(const TrialRequest& request)
      : result_file(request.result_file), refusal(request.usage_error) {
    const fs::path folder = FolderOf(request.context_file);
    std::vector<fs::path> inputs = {request.context_file};
    try {
      context = LoadContext(request.context_file);
      for (int rank = 0; rank < context.world_size; ++rank)
        inputs.push_back(folder / ContextFileName(rank));
      for (fs::path& file : InputFiles(context, folder)) inputs.push_back(std::move(file));
      if (result_file.empty() && !context.paddle_result_file.empty()) {
        result_file = PaddleResultFile(context, folder);
        CheckPaddleLaunch(request.settings);
      }
      if (result_file.empty()) result_file = PathInside(folder, context.result_file);
      Require(request.rank.value_or(context.rank) == context.rank,
              "--rank is {}, but {} is the context of rank {}", request.rank.value_or(0),
              request.context_file.string(), context.rank);
      Require(request.settings.only_rank < 0 || request.settings.only_rank == context.rank,
              "--only_rank is {}, but {} is the context of rank {}", request.settings.only_rank,
              request.context_file.string(), context.rank);
      RequireDistinct(request.settings.OutputFiles(), inputs);
    } catch (...) {
      if (!refusal) refusal = CurrentError();
      // The folder and the file's name still say enough to tell the other ranks.
      context.world_size = std::max(context.world_size, CountContexts(folder));
      for (int rank = 0; rank < context.world_size; ++rank) {
        if (request.context_file.filename() == ContextFileName(rank)) context.rank = rank;
      }
    }
    context.rank = request.rank.value_or(context.rank);
    if (result_file.empty()) result_file = folder / kDefaultResultFile;
    RequireDistinct({result_file}, inputs);
  }
};

class Supervisor {
 public:
  Supervisor(const TrialRequest& request, const Assignment& assignment, const SignalGate& gate,
             double started_at)
      : request_(request),
        context_(assignment.context),
        gate_(gate),
        ranks_(request.settings.RunningRanks(context_.world_size)),
        run_(assignment.result_file, request.settings.only_rank < 0 ? context_.rank : 0, ranks_),
        job_{.context = context_,
             .settings = request.settings,
             .device_id = request.device_id,
             .trial_folder = FolderOf(request.context_file),
             .output_folder = FolderOf(assignment.result_file),
             .run_folder = run_.path(),
             .started_at = started_at} {}

  bool Run(const std::optional<Error>& refusal) {
    RankReport report{.rank = context_.rank};
    std::optional<RankLog> log;
    try {
      log.emplace(job_.output_folder, context_.rank);
      fs::remove_all(job_.BadInputsFolder());
      log->Line(fmt::format("rank {} of {}, process {}, context {}, {}", context_.rank,
                            context_.world_size, getpid(), request_.context_file.string(),
                            BuildDescription()));
      if (refusal) throw Error(*refusal);
      run_.Agree(fmt::format("world size {}, seed {} and timing window [{}, {}), from `{}`",
                             context_.world_size, context_.seed,
                             request_.settings.profile_start_step,
                             request_.settings.profile_end_step, context_.packed_with));
      report = Watch(*log);
    } catch (...) {
      report.SetFailure(CurrentError());
    }
    run_.Post(report);

    const TrialResult result = ParseResult(AwaitVerdict());
    if (log) log->Line(ClosingLine(result));
    return !result.error_type;
  }

 private:
  struct Interruption {
    Ending ending;
    ErrorType type;
    std::string cause;
  };

  // Returns when the worker has ended, or with the reason to end it.
  std::optional<Interruption> AwaitWorker(ChildProcess& worker, const ProgressBoard& board) {
    const double timeout = request_.settings.timeout;
    auto mark = board.Mark();
    double idle = 0;
    while (!worker.Poll()) {
      const double polled_at = Now();
      if (const int signal = gate_.Wait(kPollSeconds)) {
        signalled_ = true;
        return {{Ending::kFailed, ErrorType::kFatal,
                 "the trial was stopped by " + DescribeSignal(signal)}};
      }
      if (worker.Poll()) break;
      // A much longer wait means that the whole job was suspended, which is no stall.
      idle += std::min(Now() - polled_at, 2 * kPollSeconds);
      if (const auto before = std::exchange(mark, board.Mark()); mark != before) idle = 0;
      if (idle > timeout) {
        return {{Ending::kStalled, ErrorType::kExecutionTimeout,
                 fmt::format("made no progress for {} s (--timeout)", timeout)}};
      }
      if (ranks_ > 1 && (run_.Published() || AnyEndedBadly(run_.Collect()))) {
        // This message is shown only if the others ended by waiting for this rank.
        return {{Ending::kStopped, ErrorType::kExecutionTimeout,
                 "kept the other ranks waiting past --timeout"}};
      }
    }
    return std::nullopt;
  }

  RankReport Watch(const RankLog& log) {
    ProgressBoard board;
    const int64_t kills_before = OutOfMemoryKills();
    ChildProcess worker(gate_, SIGKILL, [&] {
      RunWorker(job_, board, log);
      return 0;
    });
    const std::optional<Interruption> interruption = AwaitWorker(worker, board);
    // Wherever it stood, it is not the others that hold it up.
    const bool suspended = worker.IsSuspended();
    const ChildProcess::Exit exit = worker.Kill();

    RankReport report{.rank = context_.rank};
    if (fs::exists(job_.ReportFile())) report = ParseRankReport(ReadFile(job_.ReportFile()));
    // A failure that the worker had already written down stands.
    const bool explained = !report.error_message.empty();
    const bool crashed = exit.signal != 0 || exit.status != 0;
    if (interruption && !explained) {
      report.SetFailure({interruption->type, interruption->cause + " " + board.Where()},
                        interruption->ending);
    } else if (crashed && !explained) {
      report.SetFailure(Crash(exit, OutOfMemoryKills() > kills_before, board.Where()));
    }
    report.error_step = board.step();
    report.was_waiting = board.WaitsForPeers() && !suspended && (interruption || !crashed);
    report.losses = board.Losses();
    report.step_seconds = board.StepSeconds();
    report.host_peak_bytes = exit.peak_bytes;
    return report;
  }

  static Error Crash(const ChildProcess::Exit& exit, bool memory_ran_out,
                     const std::string& where) {
    if (exit.signal == SIGKILL && memory_ran_out) {
      return {ErrorType::kResourceExhausted,
              "the host ran out of memory and killed the worker " + where};
    }
    return {ErrorType::kFatal, fmt::format("the worker {} {}", exit.Describe(), where)};
  }

  // Whichever rank first has all the reports, or tires of waiting for them, writes the result.
  std::string AwaitVerdict() {
    const double since = Now();
    const double late_seconds = IsOneOfPaddlesTrainers(context_)
                                    ? std::min(kLateTrainerSeconds, request_.settings.timeout)
                                    : kLatePeerSeconds;
    for (double pause = 1e-4; !run_.Published(); pause = std::min(pause * 1.5, 0.02)) {
      const Reports& reports = run_.Collect();
      if (std::ranges::all_of(reports, [](const auto& report) { return report.has_value(); }))
        break;
      const double patience = signalled_               ? kSignalledSeconds
                              : AnyEndedBadly(reports) ? late_seconds
                                                       : request_.settings.timeout;
      if (Now() - since > patience) break;
      signalled_ |= gate_.Wait(pause) != 0;
    }
    const Reports& reports = run_.Collect();
    return run_.Publish([&] {
      TrialResult result = Verdict(reports, BlankResult());
      SaveTrace(result);
      return ToJson(result);
    });
  }

  TrialResult BlankResult() const {
    const bool loaded = !context_.main_program.empty();
    return {.real = ranks_ == context_.world_size,
            .world_size = context_.world_size,
            .batch_size = loaded ? context_.dataset.batch_size : 0,
            .provenance = {.run_token = run_.token(),
                           .command = ShellCommand(request_.command),
                           .packed_with = context_.packed_with,
                           .model = context_.model,
                           .strategy = context_.strategy,
                           .program_hash = loaded ? ProgramHash(context_) : "",
                           .build = BuildDescription(),
                           .seed = context_.seed,
                           .settings = request_.settings}};
  }

  void SaveTrace(TrialResult& result) const {
    if (request_.settings.trace_file.empty()) return;
    try {
      Strings traces;
      for (int rank = 0; rank < context_.world_size; ++rank) {
        if (fs::exists(job_.TraceFile(rank))) traces.push_back(ReadFile(job_.TraceFile(rank)));
      }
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
  const TrialContext& context_;
  const SignalGate& gate_;
  // Those that run.
  int ranks_;
  RunFolder run_;
  WorkerJob job_;
  bool signalled_ = false;
};

}  // namespace

bool SuperviseTrial(const TrialRequest& request) {
  const double started_at = Now();
  const SignalGate gate;
  const Assignment assignment(request);
  try {
    if (!request.result_file.empty()) fs::create_directories(FolderOf(request.result_file));
    return Supervisor(request, assignment, gate, started_at).Run(assignment.refusal);
  } catch (...) {
    const Error unwritable = CurrentError().In("no result could be written");
    if (!assignment.refusal) throw Error(unwritable);
    throw Error(assignment.refusal->type(),
                fmt::format("{} ({})", assignment.refusal->what(), unwritable.what()));
  }
}

}  // namespace shakedown
