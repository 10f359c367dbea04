#include "tuner/search/reference_check.h"

#include <algorithm>
#include <cmath>

#include "graph/half_float.h"
#include "tuner/search/batch_statistics.h"

namespace shakedown {
namespace {

using Status = Candidate::Status;

// References that fail to run before a candidate is given up as unverified.
constexpr size_t kMostFailures = 3;
// The step of the update, and those whose losses show what it did.
constexpr int64_t kReferenceSteps = 4;

// The first update then comes in that step, at a scale below any that has overflowed before it.
RunSettings Delayed(RunSettings settings, int64_t skip_updates, double first_scale) {
  settings.skip_updates = skip_updates;
  settings.loss_scale_after_skips = std::max(first_scale / std::exp2(skip_updates + 1), 1.0);
  settings.profile_end_step = std::max(settings.profile_end_step, skip_updates + kReferenceSteps);
  return settings;
}

}  // namespace

ReferenceCheck::ReferenceCheck(const Model& model, const Planner& planner, TrialStore& store,
                               const RunSettings& settings, int64_t lone_rank_bytes,
                               const std::vector<Candidate>& candidates)
    : model_(model),
      planner_(planner),
      store_(store),
      settings_(settings),
      lone_rank_bytes_(lone_rank_bytes),
      candidates_(candidates) {
  for (const State& state : model.forward.state)
    elements_[state.name] = model.forward.type(state.last()).elements();
}

void ReferenceCheck::Note(std::string note) {
  if (std::ranges::count(notes_, note) == 0) notes_.push_back(std::move(note));
}

// The first is the serial run. The others may not be the candidate itself.
std::vector<Strategy> ReferenceCheck::OneRankChoices(const Strategy& strategy) const {
  const int64_t batch = model_.batch_size;
  const int64_t samples = SamplesSharingStatistics(model_, strategy);
  std::vector<Strategy> choices;
  Strategy next{.precision = strategy.precision};
  const auto add = [&] {
    if (next.micro_batch == batch) next.micro_batch = 0;
    if (choices.empty() || (std::ranges::count(choices, next) == 0 && !(next == strategy)))
      choices.push_back(next);
  };
  next.micro_batch = samples;
  add();
  for (const int64_t size : {batch / strategy.ranks(), int64_t{1}}) {
    if (samples > 0 || size == 0 || batch % size != 0) continue;
    next.micro_batch = size;
    add();
  }
  next.recompute = Strategy::kFullRecomputation;
  add();
  // Where the device is the host, offload frees nothing.
  for (const auto offload : {Offload::kOptimizer, Offload::kAll}) {
    next.offload = offload;
    if (settings_.device != "cpu") add();
  }
  return choices;
}

// The plainest of each.
std::vector<Strategy> ReferenceCheck::OtherMeshShapes(const Strategy& strategy) const {
  std::vector<Strategy> others;
  const int64_t samples = SamplesSharingStatistics(model_, strategy);
  for (const Candidate& other : candidates_) {
    // One that was stopped for being slow still fits.
    const bool fits =
        other.status == Status::kPruned ? !other.folder.empty() : other.status != Status::kInvalid;
    if (fits && MeshShapeOf(other.strategy) != MeshShapeOf(strategy) &&
        (samples == 0 || SamplesSharingStatistics(model_, other.strategy) == samples))
      others.push_back(other.strategy);
  }
  std::ranges::stable_sort(others, {}, Complexity);
  std::vector<Strategy> mesh_shapes;
  std::erase_if(others, [&](const Strategy& other) {
    const bool seen = std::ranges::count(mesh_shapes, MeshShapeOf(other)) > 0;
    mesh_shapes.push_back(MeshShapeOf(other));
    return seen;
  });
  return others;
}

// A one-rank reference runs without the fusion and overlap that a candidate of that strategy has.
bool ReferenceCheck::IsRejected(const Strategy& reference) const {
  const auto found = std::ranges::find(candidates_, reference, &Candidate::strategy);
  return reference.ranks() > 1 && found != candidates_.end() && found->status == Status::kWrong;
}

bool ReferenceCheck::Fits(const Strategy& reference) {
  const auto [known, is_new] = fits_.try_emplace(ToString(reference));
  if (is_new) {
    Candidate planned{reference};
    planner_.Plan(planned, /*unfused=*/true);
    known->second =
        planned.status == Status::kOk ||
        (reference.ranks() == 1 && planned.status == Status::kPruned && planned.memory &&
         planned.memory->total + planned.memory->on_host <= lone_rank_bytes_);
  }
  return known->second;
}

std::vector<Strategy> ReferenceCheck::References(const Strategy& strategy, size_t wanted) {
  std::vector<Strategy> found;
  size_t failures = 0;
  const auto try_out = [&](const Strategy& choice) {
    const TrialResult& result = Run(choice);
    if (!result.error_type) return found.push_back(choice);
    Note(fmt::format("The reference run of {} failed: {}", ToString(choice), result.error_message));
    ++failures;
  };
  // One failure on one rank leaves room for the other layouts.
  for (const Strategy& choice : OneRankChoices(strategy)) {
    if (found.empty() && failures + 1 < kMostFailures && Fits(choice)) try_out(choice);
  }
  if (!found.empty()) return found;
  for (const Strategy& choice : OtherMeshShapes(strategy)) {
    if (found.size() < wanted && failures < kMostFailures && Fits(choice)) try_out(choice);
  }
  return found;
}

const TrialResult& ReferenceCheck::Run(const Strategy& reference, bool perturbed,
                                       int64_t skip_updates) {
  const std::string name =
      fmt::format("{}{}", perturbed ? "unfused-perturbed" : "unfused",
                  skip_updates > 0 ? fmt::format("-skip{}", skip_updates) : "");
  const std::string key = ToString(reference) + " " + name;
  if (const auto known = runs_.find(key); known != runs_.end()) return known->second;

  RunSettings settings = settings_;
  settings.profile_start_step = kReferenceSteps - 1;
  settings.profile_end_step = kReferenceSteps;
  settings.digest = settings.no_fusion = settings.no_graph = settings.single_stream = true;
  settings.overlap = "off";
  settings.perturb_weights = perturbed;
  if (NeedsOwnRun(reference)) settings.attention_dropout = "off";
  if (skip_updates > 0) settings = Delayed(settings, skip_updates, store_.first_loss_scale());
  return runs_[key] = store_.RunUntilUpdate(reference, name, settings).result;
}

int64_t ReferenceCheck::Prepare(const Strategy& strategy) {
  const std::vector<Strategy> references = References(strategy, 1);
  return references.empty() ? 0 : Run(references[0]).update.step;
}

// In fp16 two correct runs may overflow in different steps, and those have different data. The
// earlier one is then run again, and made to wait for the later.
std::optional<Agreement> ReferenceCheck::Compare(const Strategy& strategy, TrialResult run,
                                                 const RunSettings& settings,
                                                 const Strategy& reference) {
  int64_t skips = 0;
  constexpr int kMostDelays = 3;
  for (int delays = 0; run.update.step != Run(reference, false, skips).update.step; ++delays) {
    const int64_t step = std::max(run.update.step, Run(reference, false, skips).update.step);
    if (run.update.step == step) {
      skips = step;
    } else {
      run = store_
                .RunUntilUpdate(strategy, fmt::format("checked-skip{}", step),
                                Delayed(settings, step, store_.first_loss_scale()))
                .result;
    }
    if (delays == kMostDelays || run.error_type || Run(reference, false, skips).error_type)
      return std::nullopt;
  }

  const bool tf32 =
      settings_.tf32 && settings_.device != "cpu" && strategy.precision == DType::kFloat32;
  Yardstick yardstick{Run(reference, false, skips), nullptr,
                      tf32 ? DType::kFloat16 : strategy.precision, elements_};
  Agreement strict = CompareTraining(run, yardstick);
  if (strict.why_not.empty()) return strict;
  const int64_t step = yardstick.reference.update.step;
  yardstick.perturbed = &Run(reference, true, step);
  if (yardstick.perturbed->error_type || yardstick.perturbed->update.step != step)
    return std::nullopt;
  return CompareTraining(run, yardstick);
}

bool ReferenceCheck::NeedsOwnRun(const Strategy& strategy) const {
  if (settings_.device == "cpu" || settings_.plain_kernels || settings_.attention_dropout != "auto")
    return false;
  return std::ranges::any_of(model_.forward.ops, [&](const Op& op) {
    const OpView view(model_.forward, op);
    return op.Is(Trait::kAttention) && view.Real("dropout_prob") != 0 &&
           (IsHalfPrecision(strategy.precision) || IsHalfPrecision(view.Type("Q").dtype));
  });
}

void ReferenceCheck::JudgeOwnRun(Candidate& candidate, RunSettings settings) {
  Note(
      "cuDNN draws other masks of attention dropout under each strategy, so candidates were timed "
      "with that dropout and checked without it.");
  settings.attention_dropout = "off";
  settings.digest = true;
  settings.profile_end_step = Prepare(candidate.strategy) + kReferenceSteps;
  settings.profile_start_step = settings.profile_end_step - 1;
  const TrialResult run =
      store_.RunUntilUpdate(candidate.strategy, "checked-without-dropout", settings).result;
  if (!run.error_type) return Judge(candidate, run, settings);
  candidate.Reject(Status::kFailed, run.error_message);
  candidate.error_type = run.error_type;
}

void ReferenceCheck::Judge(Candidate& candidate, const TrialResult& run,
                           const RunSettings& settings) {
  const Strategy& strategy = candidate.strategy;
  std::string why_unverified = "no independent reference fits and runs";
  std::string why_wrong;
  // Another candidate may be the one at fault, so a second gets a say.
  for (const size_t wanted : {1, 2}) {
    const std::vector<Strategy> references = References(strategy, wanted);
    if (references.size() < wanted) break;
    const std::string name = ToString(references.back());
    const std::optional<Agreement> agreement = Compare(strategy, run, settings, references.back());
    if (!agreement) {
      why_unverified = fmt::format(
          "it could not be compared with {}, as a further run failed or overflowed", name);
      continue;
    }
    if (agreement->why_not.empty() && agreement->has_no_gradients) {
      why_unverified = "every gradient of the first step is zero, as when a batch has no labels";
      break;
    }
    if (agreement->why_not.empty() && IsRejected(references.back())) {
      why_unverified = fmt::format("it matches only {}, which failed its own check", name);
      continue;
    }
    candidate.checked_against = name;
    if (agreement->why_not.empty()) {
      if (agreement->compared_by_norm > 0) {
        Note(
            fmt::format("Rounding alone changes the direction of {} of the model's {} gradients, "
                        "so only their norms were compared.",
                        agreement->compared_by_norm, run.digest.size()));
      }
      return;
    }
    why_wrong =
        references.back().ranks() == 1 || wanted > 1
            ? agreement->why_not
            : fmt::format(
                  "{}; the reference is {}, and no third layout says which of the two is at fault",
                  agreement->why_not, name);
  }
  if (why_wrong.empty()) return candidate.Reject(Status::kUnverified, why_unverified);
  candidate.Reject(Status::kWrong, why_wrong);
}

}  // namespace shakedown
