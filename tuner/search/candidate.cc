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

void Ranking::Sort() {
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(candidate.status, candidate.runs.empty() ? 0 : -candidate.Speed().mean,
                      -candidate.predicted_samples_per_second.value_or(0));
  });
}

const Candidate* Ranking::best() const {
  return !candidates.empty() && candidates[0].MayWin() ? candidates.data() : nullptr;
}

}  // namespace shakedown
