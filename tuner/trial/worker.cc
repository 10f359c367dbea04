#include "tuner/trial/worker.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/clock.h"
#include "base/process.h"
#include "base/strings.h"
#include "comm/host.h"
#include "comm/join/join_groups.h"
#include "dataloader/batch_queue.h"
#include "graph/half_float.h"
#include "graph/verifier.h"
#include "ops/collective/collective.h"
#include "ops/reader/read.h"
#include "ops/registries.h"
#include "runtime/parallel.h"
#include "runtime/tracer.h"
#include "tuner/format/loss_scaling.h"
#include "tuner/trial/checkpointer.h"
#include "tuner/trial/clock_offset.h"
#include "tuner/trial/collective_match.h"
#include "tuner/trial/digest.h"
#include "tuner/trial/fetcher.h"
#include "tuner/trial/fused_step.h"
#include "tuner/trial/loaded_trial.h"
#include "tuner/trial/numerics_check.h"
#include "tuner/trial/perturbations.h"
#include "tuner/trial/rank_hardware.h"
#include "tuner/trial/rank_profiler.h"
#include "tuner/trial/step_loop.h"

namespace shakedown {
namespace {

using Stage = Heartbeat::Phase;

void CountMatmulFlops(const Program& program, RankReport& report) {
  ForEachOp(program.ops, [&](const Op& op) {
    if (!op.Is(Trait::kContraction)) return;
    (op.recomputed ? report.recomputed_flops : report.matmul_flops) += CostOf({program, op}).flops;
  });
}

// The pages of a mapped file count as the process's memory until they are given back.
void ReleasePages(std::span<const std::byte> mapped) {
  const size_t lead = reinterpret_cast<uintptr_t>(mapped.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(mapped.data()) - lead, lead + mapped.size(), MADV_DONTNEED);
}

void CheckProfileSettings(const RunSettings& settings) {
  const bool profiles = !settings.profile_folder.empty();
  Require(profiles || !settings.digest_values, "--digest_values needs --profile_folder");
  Require(!profiles ||
              (settings.trace_file.empty() && settings.fetches.empty() && !settings.check_numerics),
          "--profile_folder records the fused step, so it cannot go with --trace, --fetch or "
          "--check_numerics, which run it op by op");
}

class Worker {
 public:
  Worker(const WorkerJob& job, Heartbeat& heartbeat, const Logger& log)
      : job_(job),
        context_(job.context),
        settings_(job.settings),
        heartbeat_(heartbeat),
        log_(log),
        report_{.rank = job.context.rank},
        numerics_(job.BadInputsFolder(), report_.bad_value) {}

  void Run() {
    // Ctrl-C reaches the whole process group, and a training run saves before it stops.
    if (Trains()) gate_.emplace();
    try {
      Prepare();
      Connect();
      Initialize();
      RunSteps();
      Finish();
      report_.ending = RankReport::Ending::kFinished;
      if (const int signal = checkpointer_ ? checkpointer_->stop_signal() : 0) {
        report_.SetFailure({ErrorType::kFatal, "stopped by " + DescribeSignal(signal)},
                           RankReport::Ending::kSignalled);
      }
    } catch (...) {
      ReportFailure(CurrentError());
    }
    if (!settings_.trace_file.empty()) report_.trace = tracer_.ToJson(context_.rank, clock_offset_);
    WriteFileAtomically(job_.ReportFile(), Serialize(report_));
    // The thread for collectives may be waiting for a peer, and could then never be joined.
    // Gloo's may be using buffers that are about to be freed.
    if (report_.ending != RankReport::Ending::kFinished &&
        (spans_hosts_ || (executor_ && device().overlapping() == Overlapping::kOn))) {
      std::_Exit(0);
    }
  }

 private:
  Device& device() const { return *backend_->device; }

  bool Trains() const { return !settings_.staging_folder.empty(); }

  bool DeviceAwaitsPeers() const { return device().streams() != nullptr && !groups_.by_id.empty(); }

  bool ReportsProgress() const {
    return context_.rank == ReportingRank(context_) || settings_.only_rank >= 0;
  }

  void ReportFailure(const Error& error) {
    if (error.type() == ErrorType::kExecutionTimeout) {
      report_.SetFailure({error.type(), fmt::format("{} {}", error.what(), heartbeat_.Where())},
                         RankReport::Ending::kStalled);
    } else if (heartbeat_.step() >= 0) {
      report_.SetFailure(
          error.In(fmt::format("step {} on rank {}", heartbeat_.step(), context_.rank)));
    } else {
      report_.SetFailure(error);
    }
  }

  // All that can be refused is refused here, before any rank allocates its arena.
  void Prepare() {
    settings_.CheckWindow();
    CheckProfileSettings(settings_);
    cores_ = CoresOfRank(job_, heartbeat_);
    backend_ = OpenBackend(job_, cores_, log_);
    report_.device = device().Kind();
    report_.hardware = device().Description();
    report_.threads = ThreadCount();
    log_.Info(fmt::format("running on {}: {}, {} thread(s)", report_.device, report_.hardware,
                          report_.threads));

    trial_ = LoadTrial(context_, job_.trial_folder, ops_);
    dataset_.emplace(trial_.dataset, job_.trial_folder, context_.seed);
    dataset_->StartAt(settings_.first_step);
    report_.parameter_count =
        context_.parameter_count > 0 ? context_.parameter_count : ParameterCount(trial_.main);
    CountMatmulFlops(trial_.main, report_);
    report_.collective_bytes = TrafficOf(trial_.main, [&](int64_t group_id) {
      return context_.groups.contains(group_id) ? std::ssize(context_.groups.at(group_id)) : 1;
    });
    ForEachOp(trial_.main.ops, [&](const Op& op) {
      const OpView view(trial_.main, op);
      if (view.Has("SkipUpdate") || view.Has("FoundInfinite")) numerics_.CheckOnlyForward();
    });
    report_.synthetic_weights = trial_.synthetic_weights;
    for (const FieldSpec& field : trial_.dataset.fields) {
      if (field.source == SourceKind::kSynthetic) report_.synthetic_inputs.push_back(field.name);
    }

    heartbeat_.Enter(Stage::kPlanning);
    Plan();
    report_.memory = plan_.memory;
    report_.host_bytes_before = ResidentBytes();
    if (!settings_.profile_folder.empty())
      profiler_.emplace(plan_, half_weights_, context_, settings_, device());
    RequireRoom(plan_.memory, device(), job_);
    fetcher_.emplace(plan_.main.program, context_, settings_);
    if (ReportsProgress() && !settings_.progress_file.empty()) {
      progress_ = Descriptor::Open(settings_.progress_file, O_WRONLY | O_CREAT | O_TRUNC);
    }
    if (!settings_.trace_file.empty() && !fs::is_directory(FolderOf(settings_.trace_file))) {
      Fail(ErrorType::kNotFound, "--trace: there is no folder to write {} in",
           settings_.trace_file);
    }
    WriteFileAtomically(job_.ReportFile(), Serialize(report_));
    log_.Info(fmt::format("planned {} ops and {} parameters in an arena of {}",
                          plan_.main.program.ops.size(), report_.parameter_count,
                          FormatBytes(plan_.memory.total)));
  }

  void Plan() {
    const FusedProgram fused(std::move(trial_.stored_main), ops_, settings_);
    half_weights_ = fused.half_weights();
    trial_.main = {};
    Program step = fused.Step(context_.schedule);
    Within("the fused step", [&] { Verify(step); });
    plan_ = PlanExecution(std::move(trial_.startup), std::move(step), backend_->kernels,
                          !settings_.check_numerics);
    plan_.main.fuses = !settings_.no_fusion;
  }

  void Connect() {
    heartbeat_.Enter(Stage::kGroups);
    store_ = job_.open_store();
    Strings hosts;
    if (settings_.only_rank < 0) {
      // Should rank 0 refuse, the others are still waiting to join it.
      const auto calls =
          std::make_shared<CollectiveCalls>(CallsOf(plan_.startup.program, plan_.main.program));
      MatchCollectives({context_.groups, calls}, context_.rank, context_.world_size, *store_);
      hosts = ExchangeLines(*store_, "host", context_.rank, context_.world_size, HostIdentity());
      const size_t count = std::set(hosts.begin(), hosts.end()).size();
      log_.Info(fmt::format("all ranks are here, on {} host(s)", count));
      spans_hosts_ = count > 1;
    }
    // NCCL would listen on the network even for ranks of one host.
    if (!spans_hosts_ && backend_->transport) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    groups_ = JoinPeers(job_, *backend_, cores_, *store_, hosts);
    for (const auto& [group_id, group] : groups_.by_id) {
      resources_.Add(group_id, *group);
      log_.Info(fmt::format("joined group {} of ranks {}", group_id,
                            fmt::join(context_.groups.at(group_id), ", ")));
    }
  }

  void Initialize() {
    heartbeat_.Enter(Stage::kBinding);
    resources_.Add(kReaderQueue, queue_.emplace(std::move(*dataset_), settings_.profile_end_step));
    if (DeviceAwaitsPeers()) heartbeat_.AwaitCollectives();
    Instruments instruments = profiler_ ? profiler_->Attach() : Instruments();
    if (settings_.digest) {
      std::ranges::copy(digest_.emplace(plan_.main.program, context_, device(), report_).probes(),
                        std::back_inserter(instruments.probes));
    }
    executor_.emplace(plan_, device(), resources_, context_.seed,
                      settings_.first_step + settings_.profile_start_step, instruments);
    report_.fallbacks = device().Fallbacks();
    for (const Fallback& fallback : report_.fallbacks)
      log_.Info(
          fmt::format("{} runs without {}: {}", fallback.op, fallback.library, fallback.reason));
    executor_->ReportPositionTo(heartbeat_.position());

    heartbeat_.Enter(Stage::kStartup, &plan_.startup);
    std::vector<Observer*> observers;
    if (settings_.check_numerics) observers.push_back(&numerics_);
    Within("the startup program", [&] { executor_->RunStartup(observers); });
    LoadWeights();
    if (settings_.perturb_weights)
      PerturbWeights(plan_.main.program, context_, settings_, *executor_);

    for (const HalfWeight& half : half_weights_) {
      const DType dtype = plan_.layout.places.at(half.name).type.dtype;
      const HostTensor weights = Downcast(executor_->ReadState(half.master), dtype);
      executor_->WriteState(half.name, weights.type, weights.bytes);
    }
    // So that no rank's first step includes another's set-up.
    heartbeat_.Enter(Stage::kGroups);
    groups_.world->Barrier();
    if (settings_.only_rank < 0 && (profiler_ || !settings_.trace_file.empty())) {
      clock_offset_ = OffsetToFirstClock(*groups_.world);
      groups_.world->Barrier();
    }
    if (gate_) {
      checkpointer_.emplace(job_, heartbeat_, *gate_, plan_.layout, *executor_, device(),
                            *groups_.world);
    }
  }

  void LoadWeights() {
    const RankPlace place(context_);
    for (const auto& [name, record] : trial_.weights.by_name()) {
      if (!plan_.layout.places.contains(name)) continue;
      if (place.ShardingOf(name).shards.empty()) {
        executor_->WriteState(name, record.type, record.data);
      } else {
        HostTensor global(record.type);
        std::ranges::copy(record.data, global.bytes.begin());
        const HostTensor local = place.LocalShard(name, std::move(global));
        executor_->WriteState(name, local.type, local.bytes);
      }
      ReleasePages(record.data);
    }
    trial_.weights = {};
  }

  StepLoop::Pauses PausesToSave() {
    // Enough for any loss scale to have been halved down to 1.
    constexpr int64_t kHopelessSteps = 200;
    if (!checkpointer_) return {};
    return {.is_due = [this](int64_t step) { return checkpointer_->IsDue(step); },
            .pause =
                [this](int64_t step) {
                  if (step >= kHopelessSteps) RequireAnUpdate(step);
                  checkpointer_->Save(step);
                  return checkpointer_->stop_signal() == 0;
                }};
  }

  void RunSteps() {
    std::vector<Observer*> observers;
    heartbeat_.Enter(Stage::kSteps, &plan_.main);
    report_.setup_seconds = Now() - job_.started_at;

    double clocked_steps = 0;
    const auto observers_of = [&](int64_t step) -> std::span<Observer* const> {
      const bool timed = step >= settings_.profile_start_step;
      const bool last = step + 1 == settings_.profile_end_step;
      observers.clear();
      if (timed && !settings_.trace_file.empty()) observers.push_back(&tracer_);
      if (settings_.check_numerics) observers.push_back(&numerics_);
      if (digest_) digest_->BeforeStep(step, *executor_);
      if (profiler_) profiler_->BeforeStep(step, *executor_);
      SkipUpdates(step, settings_, *executor_);
      if (last && !settings_.fetches.empty()) observers.push_back(&*fetcher_);
      tracer_.SetStep(step);
      if (timed && observers.empty()) ++clocked_steps;
      return observers;
    };
    const int64_t device_bytes = plan_.memory.total + device().OverheadBytes();
    ReadLossScaling();
    skipped_before_launch_ = report_.skipped_steps;
    const int64_t steps =
        StepLoop(job_, *executor_, heartbeat_, log_, progress_, DeviceAwaitsPeers(), device_bytes)
            .Run(observers_of, PausesToSave());
    if (digest_) digest_->BeforeStep(settings_.profile_end_step, *executor_);
    report_.memory.outside_arena = device().OverheadBytes();
    ReadLossScaling();
    const PhaseClock clock = executor_->ReadClock();
    for (size_t i = 0; i < kPhaseNames.size() && clocked_steps > 0; ++i) {
      report_.phase_seconds[kPhaseNames[i]] =
          1e-9 * static_cast<double>(clock.nanoseconds[i]) / clocked_steps;
    }
    if (steps < settings_.profile_end_step) return;
    if (profiler_) profiler_->Save(*executor_, clock_offset_);
    if (!settings_.digest_values) RequireAnUpdate(steps);
    if (checkpointer_) checkpointer_->Save(steps);
  }

  void RequireAnUpdate(int64_t steps) {
    ReadLossScaling();
    if (report_.skipped_steps - skipped_before_launch_ < steps || settings_.only_rank >= 0) return;
    // A resumed run that has made updates may overflow for a while, until its scale can fall no
    // more.
    if (Trains() && skipped_before_launch_ < settings_.first_step && report_.loss_scale > 1) return;
    Fail(ErrorType::kPreconditionNotMet,
         "all {} step(s) overflowed in fp16, so no weight has changed; {}", steps,
         report_.loss_scale > 1
             ? fmt::format("the loss scale is still {:g}, so run more steps or lower --loss_scale",
                           report_.loss_scale)
             : "the loss scale is down to 1, so use bf16 or fp32, or scale the data down");
  }

  // A saved program may have other variables of these names.
  void ReadLossScaling() {
    if (!plan_.layout.places.contains(kSkippedSteps) || !plan_.layout.places.contains(kLossScale))
      return;
    const HostTensor scale = executor_->ReadState(kLossScale);
    const HostTensor skipped = executor_->ReadState(kSkippedSteps);
    if (scale.type.dtype != DType::kFloat32 || skipped.type.dtype != DType::kFloat32) return;
    const float steps = skipped.As<float>()[0];
    if (!std::isfinite(scale.As<float>()[0]) || !(steps >= 0 && steps <= 0x1p24F)) return;
    report_.loss_scale = scale.As<float>()[0];
    report_.skipped_steps = static_cast<int64_t>(steps);
  }

  void Finish() {
    heartbeat_.Enter(Stage::kFinishing);
    fetcher_->Save(executor_->main(), *groups_.world);
    groups_.world->Barrier();
    for (const auto& [group_id, group] : groups_.by_id) group->Close();
    if (spans_hosts_) ExchangeLines(*store_, "done", context_.rank, context_.world_size, "done");
  }

  const WorkerJob& job_;
  const TrialContext& context_;
  const RunSettings& settings_;
  Heartbeat& heartbeat_;
  const Logger& log_;
  RankReport report_;
  std::optional<SignalGate> gate_;
  int64_t skipped_before_launch_ = 0;

  const OpRegistry ops_ = AllOps();
  double cores_ = 1;
  std::optional<Backend> backend_;
  LoadedTrial trial_;
  std::optional<Dataset> dataset_;
  ExecutionPlan plan_;
  std::vector<HalfWeight> half_weights_;
  std::unique_ptr<Store> store_;
  bool spans_hosts_ = false;
  JoinedGroups groups_;
  std::optional<BatchQueue> queue_;
  Resources resources_;
  std::optional<StepDigest> digest_;
  std::optional<RankProfiler> profiler_;
  std::optional<Executor> executor_;
  std::optional<Checkpointer> checkpointer_;

  NumericsCheck numerics_;
  std::optional<Fetcher> fetcher_;
  Tracer tracer_;
  // From this host's clock to rank 0's, in seconds.
  double clock_offset_ = 0;
  Descriptor progress_;
};

}  // namespace

void RunWorker(const WorkerJob& job, Heartbeat& heartbeat, const Logger& log) {
  Worker(job, heartbeat, log).Run();
}

}  // namespace shakedown
