#include "tuner/search/candidate.h"

#include <algorithm>

namespace shakedown {

// Every step does the same work, so one that takes far longer than most was disturbed, and is left
// out. Neighbouring steps are alike, so a run counts as only a few samples.
Interval Candidate::Speed() const {
  constexpr size_t kBlocks = 3;
  constexpr double kDisturbed = 1.5;
  std::vector<double> all;
  for (const TrialResult& run : runs)
    all.insert(all.end(), run.step_seconds.begin(), run.step_seconds.end());
  const double longest = kDisturbed * LowerQuartile(all);
  std::vector<double> times;
  for (const TrialResult& run : runs) {
    std::vector<double> seconds = run.step_seconds;
    std::erase_if(seconds, [&](double step) { return step > longest; });
    const size_t blocks = std::min(kBlocks, seconds.size());
    for (size_t block = 0; block < blocks; ++block) {
      const size_t begin = seconds.size() * block / blocks;
      const size_t end = seconds.size() * (block + 1) / blocks;
      double total = 0;
      for (size_t step = begin; step < end; ++step) total += seconds[step];
      times.push_back(total / static_cast<double>((end - begin) * run.batch_size));
    }
  }
  const Interval time = IntervalOfMean(times);
  return {1 / time.mean, 1 / time.high, 1 / std::max(time.low, time.mean / 2)};
}

std::string_view Name(Candidate::Status status) {
  constexpr std::array kNames = {"ok", "unverified", "failed", "wrong", "pruned", "invalid"};
  return kNames.at(static_cast<size_t>(status));
}

Strategy MeshShapeOf(const Strategy& strategy) {
  return {.dp = strategy.dp,
          .tp = strategy.tp,
          .tp_mode = strategy.tp_mode,
          .tp_depth = strategy.tp_depth,
          .cp = strategy.cp,
          .pp = strategy.pp};
}

int Complexity(const Strategy& s) {
  constexpr int64_t kUsualNode = 8;
  constexpr int64_t kLongPipeline = 16;
  return 8 * static_cast<int>(s.tp_mode != Strategy::TensorMode::k1d) +
         4 * static_cast<int>(s.tp > 1) + 4 * static_cast<int>(s.pp > 1) +
         4 * static_cast<int>(s.cp > 1) + 4 * static_cast<int>(s.ep > 1) + static_cast<int>(s.sp) +
         static_cast<int>(s.vpp > 1) + static_cast<int>(s.schedule != Strategy::Pipeline::k1f1b) +
         static_cast<int>(s.zero) + static_cast<int>(s.zero_group() < s.dp) +
         static_cast<int>(s.micro_batch > 0) + static_cast<int>(s.recomputes()) +
         static_cast<int>(s.recompute.kind == Recomputation::Kind::kAuto) +
         4 * static_cast<int>(s.tp > kUsualNode) + 4 * static_cast<int>(s.pp > kLongPipeline) +
         static_cast<int>(s.offload) + static_cast<int>(s.reduce_dtype != DType::kFloat32);
}

std::vector<std::pair<std::string, int64_t>> Candidate::MemoryByKind() const {
  const auto [copies, gradients, activations] = memory_profile.at_peak;
  const int64_t of_weights = std::min(copies + gradients, memory->temporaries);
  return {{"parameters", memory->parameters},
          {"optimizer_state", memory->other_state},
          {"weight_copies", std::min(copies, of_weights)},
          {"gradients", of_weights - std::min(copies, of_weights)},
          {"activations", memory->temporaries - of_weights},
          {"workspace", memory->workspace}};
}

double Workload::TokensPerSecond(const Candidate& candidate) const {
  return *candidate.predicted_samples_per_second * static_cast<double>(tokens_per_sample);
}

double Workload::Mfu(const Candidate& candidate) const {
  return flops / candidate.prediction->step_seconds() / candidate.strategy.ranks() / peak_flops;
}

double Workload::Days(const Candidate& candidate) const {
  return tokens / TokensPerSecond(candidate) / 86'400;
}

double Workload::GpuHours(const Candidate& candidate) const {
  return 24 * Days(candidate) * candidate.strategy.ranks();
}

void Ranking::Sort() {
  const auto key = [&](size_t index) {
    const Candidate& one = candidates[index];
    const bool is_too_large =
        one.status == Candidate::Status::kPruned && one.pruned_by == Candidate::PrunedBy::kMemory;
    return std::tuple(one.status, one.runs.empty() ? 0 : -one.Speed().mean, is_too_large,
                      -one.predicted_samples_per_second.value_or(0), index);
  };
  std::vector<decltype(key(0))> keys;
  for (size_t index = 0; index < candidates.size(); ++index) keys.push_back(key(index));
  std::ranges::sort(keys);
  std::vector<Candidate> sorted;
  sorted.reserve(keys.size());
  for (const auto& one : keys) sorted.push_back(std::move(candidates[std::get<size_t>(one)]));
  candidates = std::move(sorted);
}

const Candidate* Ranking::best() const {
  return !candidates.empty() && candidates[0].MayWin() ? candidates.data() : nullptr;
}

}  // namespace shakedown
