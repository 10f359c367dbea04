#include "tuner/check/examination.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/json.h"
#include "base/statistics.h"
#include "dataloader/npy.h"
#include "ops/gpu_search.h"
#include "tuner/check/answers.h"
#include "tuner/check/static_check.h"
#include "tuner/check/torch_model.h"
#include "tuner/format/run_flags.h"
#include "tuner/import/torch/import_archive.h"
#include "tuner/launch/replay.h"

namespace shakedown {
namespace {

using Status = CheckOutcome::Status;

// A run that is only for timing goes on for about this long, if its steps are short.
constexpr double kTimingSeconds = 0.2;
constexpr double kMostTimedSteps = 5000;
// A recorded time stays while a new one is within this factor of it, so that the file does too.
constexpr double kSameSpeed = 1.2;

std::string MachineOf(const TrialResult& result, const RunSettings& settings) {
  const Strings flags = ToArguments(RunSettings{.overlap = settings.overlap,
                                                .no_graph = settings.no_graph,
                                                .single_stream = settings.single_stream,
                                                .tf32 = settings.tf32,
                                                .plain_kernels = settings.plain_kernels,
                                                .no_fusion = settings.no_fusion});
  return fmt::format("{}: {}, {} thread(s) a rank{}{}", result.device, result.provenance.hardware,
                     result.provenance.threads, flags.empty() ? "" : ", ", ShellCommand(flags));
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Empty unless this host lacks the GPUs for so many ranks.
std::string MissingGpus(int ranks) {
  const GpuSearch search = GpuSearch::Run();
  if (search.gpus.empty()) return "it was made for a GPU, but " + search.why_none;
  const int64_t gpus = std::ssize(search.gpus);
  return gpus < ranks ? fmt::format("it was made for {} GPUs, and this host has {}", ranks, gpus)
                      : "";
}

class Examination {
 public:
  Examination(const Observation* recorded, const CheckSettings& settings, fs::path scratch,
              CheckOutcome& outcome)
      : recorded_(recorded),
        settings_(settings),
        run_(settings.run),
        scratch_(std::move(scratch)),
        outcome_(outcome) {
    if (recorded == nullptr || !recorded->run || !settings.takes_recorded_window) return;
    run_.profile_start_step = recorded->run->profile_start_step;
    run_.profile_end_step = recorded->run->profile_end_step;
  }

  void Run(const CheckTarget& target) {
    PackedModel model;
    if (!target.is_trial)
      model = (IsTorchArchive(target.path) ? PackTorchModel : PackPaddleModel)(
          target, settings_.sizes, scratch_ / "trial");
    outcome_.used_flags = model.used_flags;
    run_.follow_links |= !target.is_trial;
    trial_ = SavedTrial::Find(target.is_trial ? target.path : scratch_ / "trial");
    found_ = CheckStatically(trial_, run_);
    Observation& now = outcome_.observed.emplace(found_.observation);
    outcome_.notes = model.notes;
    if (found_.synthetic_weights) outcome_.notes.emplace_back("synthetic weights");
    if (found_.synthetic_inputs) outcome_.notes.emplace_back("synthetic inputs");

    const bool wants_gpus = found_.made_for_gpu && run_.device == "auto" && !settings_.only_static;
    const std::string obstacle = wants_gpus ? MissingGpus(now.plan.ranks) : "";
    if (!settings_.only_static && obstacle.empty()) {
      now.run = Measure(run_);
      if (now.run->answers.losses.empty() && now.run->answers.outputs.empty())
        outcome_.notes.emplace_back("it has no loss or output to compare");
      if (!model.expected.empty()) CompareWithExpected(model.expected);
    }
    if (!settings_.records && recorded_ != nullptr) Compare(now);
    if (!outcome_.reasons.empty()) return;
    if (!obstacle.empty()) {
      return End(Status::kSkipped, obstacle + "; it was only planned, and --device cpu runs it");
    }
    if (settings_.records) return PrepareRecord(now);
    if (recorded_ != nullptr && (recorded_->run || !now.run)) return End(Status::kPassed);
    const char* const lack =
        recorded_ == nullptr ? "it is not on record" : "only its plan is on record";
    if (settings_.requires_record) Fail(ErrorType::kNotFound, "{} (--require_record)", lack);
    End(Status::kUnrecorded, lack);
  }

 private:
  void End(Status status, const std::string& reason = "") {
    outcome_.status = status;
    if (!reason.empty()) outcome_.reasons.push_back(reason);
  }

  fs::path OutputFile(size_t index) const { return scratch_ / fmt::format("output.{}.npy", index); }

  RunFigures Measure(RunSettings settings) const {
    // A record must hold on either device.
    if (settings.attention_dropout == "auto") settings.attention_dropout = "portable";
    for (size_t i = 0; i < found_.outputs.size(); ++i)
      settings.fetches.emplace_back(found_.outputs[i], OutputFile(i));
    const TrialResult result = Replay(trial_, settings, scratch_ / "run");
    if (result.error_type) throw Error(*result.error_type, result.error_message);
    outcome_.device = result.device;
    RunFigures figures{.profile_start_step = settings.profile_start_step,
                       .profile_end_step = settings.profile_end_step,
                       .machine = MachineOf(result, settings),
                       .peak_bytes = result.memory.total,
                       .step_seconds = Rounded(LowerQuartile(result.step_seconds), 3)};
    for (const double loss : result.losses) figures.answers.losses.push_back(Rounded(loss, 9));
    for (size_t i = 0; i < found_.outputs.size(); ++i) {
      figures.answers.outputs[Printable(found_.outputs[i])] =
          Summarize(found_.outputs[i], NpyFile(OutputFile(i)).ReadAll());
    }
    return figures;
  }

  double TimeAgain(double step_seconds) const {
    RunSettings longer = run_;
    const auto steps =
        static_cast<int64_t>(std::min(kTimingSeconds / step_seconds, kMostTimedSteps));
    longer.profile_end_step = std::max(run_.profile_end_step, run_.profile_start_step + steps);
    const TrialResult result = Replay(trial_, longer, scratch_ / "run");
    // Training may diverge in the steps that were added, which leaves their times good.
    const bool diverged =
        result.error_step >= run_.profile_end_step && result.error_type != ErrorType::kFatal;
    if (result.error_type && !diverged) throw Error(*result.error_type, result.error_message);
    return Rounded(LowerQuartile(result.step_seconds), 3);
  }

  void CompareWithExpected(const fs::path& file) {
    Require(!found_.outputs.empty(), "the program has no output to compare with {}", file.string());
    const std::string& name = found_.outputs.front();
    const HostTensor expected = NpyFile(file).ReadAll();
    const HostTensor actual = NpyFile(OutputFile(0)).ReadAll();
    if (WithoutOnes(expected.type.shape) != WithoutOnes(actual.type.shape)) {
      return outcome_.reasons.push_back(fmt::format("output {} is {}, but expected.npy is {}", name,
                                                    ToString(actual.type),
                                                    ToString(expected.type)));
    }
    const Deviation worst = WorstElement(name, expected, actual);
    if (worst.relative <= settings_.tolerances.rtol) {
      return outcome_.notes.push_back(
          fmt::format("it gives expected.npy within {:.2g}", worst.relative));
    }
    outcome_.reasons.push_back(
        fmt::format("{} is {:.9g}, but expected.npy has {:.9g} (--rtol {:g})", worst.what,
                    worst.actual, worst.reference, settings_.tolerances.rtol));
  }

  void Compare(const Observation& now) {
    RunSettings perturbed = run_;
    perturbed.perturb_weights = true;
    const Findings findings = CompareWithRecord(
        *recorded_, now, settings_.tolerances,
        {.perturbed = [&] { return Measure(perturbed).answers; },
         .step_seconds = [&] { return TimeAgain(now.run.value().step_seconds); }});
    std::ranges::copy(findings.failures, std::back_inserter(outcome_.reasons));
    std::ranges::copy(findings.notes, std::back_inserter(outcome_.notes));
  }

  // The median of three runs goes on record, so that neither a lucky nor a disturbed one does.
  void PrepareRecord(Observation& now) {
    if (now.run) {
      const double first = now.run->step_seconds;
      std::array times = {first, TimeAgain(first), TimeAgain(first)};
      std::ranges::sort(times);
      now.run->step_seconds = times[1];
      if (recorded_ != nullptr && recorded_->run && recorded_->run->machine == now.run->machine &&
          std::abs(std::log(times[1] / recorded_->run->step_seconds)) < std::log(kSameSpeed))
        now.run->step_seconds = recorded_->run->step_seconds;
    } else if (recorded_ != nullptr && recorded_->run && recorded_->hashes != now.hashes) {
      outcome_.notes.emplace_back("its files have changed, so its recorded run is dropped");
    }
    End(Status::kRecorded);
  }

  const Observation* recorded_;
  const CheckSettings& settings_;
  RunSettings run_;
  fs::path scratch_;
  CheckOutcome& outcome_;
  SavedTrial trial_;
  StaticFindings found_;
};

}  // namespace

void CheckOutcome::SetFailure(const Error& error) {
  status = Status::kFailed;
  error_type = error.type();
  reasons.insert(reasons.begin(), error.what());
}

CheckOutcome Examine(const CheckTarget& target, const Observation* recorded,
                     const CheckSettings& settings, const fs::path& scratch) {
  CheckOutcome outcome;
  try {
    Examination(recorded, settings, scratch, outcome).Run(target);
  } catch (...) {
    outcome.SetFailure(CurrentError());
  }
  return outcome;
}

// CBOR, since JSON holds no text that is not UTF-8.
std::string Serialize(const CheckOutcome& outcome) {
  std::string bytes;
  SortedJson::to_cbor({{"status", outcome.status},
                       {"error", outcome.error_type ? Name(*outcome.error_type) : ""},
                       {"reasons", outcome.reasons},
                       {"notes", outcome.notes},
                       {"used_flags", outcome.used_flags},
                       {"device", outcome.device},
                       {"observed", outcome.observed ? ToJson(*outcome.observed) : ""}},
                      bytes);
  return bytes;
}

CheckOutcome ParseCheckOutcome(std::string_view bytes) {
  const auto json = SortedJson::from_cbor(bytes);
  CheckOutcome outcome{.status = json["status"].get<Status>(),
                       .error_type = ErrorTypeNamed(json["error"].get<std::string>()),
                       .reasons = json["reasons"].get<Strings>(),
                       .notes = json["notes"].get<Strings>(),
                       .used_flags = json["used_flags"].get<Strings>(),
                       .device = json["device"].get<std::string>()};
  if (const auto observed = json["observed"].get<std::string>(); !observed.empty())
    outcome.observed = ParseObservation(observed);
  return outcome;
}

}  // namespace shakedown
