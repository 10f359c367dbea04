#include "tuner/search/batch_statistics.h"

#include <algorithm>
#include <map>

#include "ops/norm/batch_norm.h"

namespace shakedown {
namespace {

using Status = Candidate::Status;

bool TakesBatchStatistics(const Program& forward) {
  return std::ranges::any_of(forward.ops, [&](const Op& op) {
    const OpView view(forward, op);
    return op.def->sharding && op.def->sharding(view).mixes_samples && !UsesRunningStatistics(view);
  });
}

// The batch need not divide, as a strategy that cannot apply has not been refused yet.
int64_t SamplesAtOnce(const Strategy& strategy, int64_t batch_size) {
  const int64_t of_replica =
      strategy.micro_batch > 0 ? strategy.micro_batch : batch_size / strategy.dp;
  const bool splits_rows = strategy.tp_mode != Strategy::TensorMode::k1d;
  return std::max<int64_t>(of_replica / (splits_rows ? strategy.tp_depth * strategy.side() : 1), 1);
}

int64_t PlainShare(const Strategy& strategy, int64_t batch_size) {
  return SamplesAtOnce({.dp = strategy.ranks()}, batch_size);
}

}  // namespace

int64_t SamplesSharingStatistics(const Model& model, const Strategy& strategy) {
  return TakesBatchStatistics(model.forward) ? SamplesAtOnce(strategy, model.batch_size) : 0;
}

void PrescreenComparable(const Planner& planner, const Model& model, bool asked_for,
                         const Screening& how, std::vector<Candidate>& candidates) {
  if (asked_for || !TakesBatchStatistics(model.forward)) return planner.Prescreen(candidates, how);
  // By their samples, the most first. All that have at least plain data parallelism's are alike.
  std::map<int64_t, std::vector<Candidate>, std::greater<>> groups;
  for (Candidate& candidate : std::exchange(candidates, {})) {
    groups[std::min(SamplesAtOnce(candidate.strategy, model.batch_size),
                    PlainShare(candidate.strategy, model.batch_size))]
        .push_back(std::move(candidate));
  }
  int64_t fitting = 0;
  for (auto& [samples, group] : groups) {
    if (fitting == 0) planner.Prescreen(group, how);
    for (Candidate& candidate : group) {
      if (candidate.status == Status::kOk && fitting == 0) fitting = samples;
      if (candidate.status == Status::kOk && samples < fitting) {
        candidate.Prune(
            Candidate::PrunedBy::kNotTried,
            fmt::format("its batch norm takes statistics over {} sample(s), not {}, which trains "
                        "another model; name micro_batch in --space to let it compete",
                        samples, fitting));
      }
      candidates.push_back(std::move(candidate));
    }
  }
}

std::string StatisticsCaveat(const Model& model, const Strategy& strategy) {
  const int64_t samples = SamplesSharingStatistics(model, strategy);
  const int64_t plain = PlainShare(strategy, model.batch_size);
  if (samples == 0 || samples >= plain) return "";
  return fmt::format(
      "The winner trains another model than plain data parallelism: its batch norm takes "
      "statistics over {} sample(s), not {}.",
      samples, plain);
}

}  // namespace shakedown
