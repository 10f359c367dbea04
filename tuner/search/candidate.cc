#include "tuner/search/candidate.h"

#include <algorithm>

namespace shakedown {

// Neighbouring steps are alike, so a run counts as only a few samples.
Interval Candidate::Speed() const {
  constexpr size_t kBlocks = 3;
  std::vector<double> speeds;
  for (const TrialResult& run : runs) {
    const std::vector<double>& seconds = run.step_seconds;
    const size_t blocks = std::min(kBlocks, seconds.size());
    for (size_t block = 0; block < blocks; ++block) {
      const size_t begin = seconds.size() * block / blocks;
      const size_t end = seconds.size() * (block + 1) / blocks;
      double total = 0;
      for (size_t step = begin; step < end; ++step) total += seconds[step];
      speeds.push_back(total / static_cast<double>((end - begin) * run.batch_size));
    }
  }
  // Times are what add up, so the mean is taken of them.
  const Interval time = IntervalOfMean(speeds);
  return {1 / time.mean, 1 / time.high, 1 / std::max(time.low, time.mean / 2)};
}

std::string_view Name(Candidate::Status status) {
  constexpr std::array kNames = {"ok", "failed", "wrong", "pruned", "invalid"};
  return kNames.at(static_cast<size_t>(status));
}

void Ranking::Sort() {
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(candidate.status, candidate.runs.empty() ? 0 : -candidate.Speed().mean,
                      -candidate.predicted_samples_per_second.value_or(0));
  });
}

const Candidate* Ranking::best() const {
  return !candidates.empty() && candidates[0].status == Candidate::Status::kOk ? candidates.data()
                                                                               : nullptr;
}

}  // namespace shakedown
