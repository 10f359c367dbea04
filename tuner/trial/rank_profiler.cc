#include "tuner/trial/rank_profiler.h"

#include <cmath>

#include "tuner/trial/launch_descriptions.h"

namespace shakedown {

RankProfiler::RankProfiler(const ExecutionPlan& plan, const std::vector<HalfWeight>& half_weights,
                           const TrialContext& context, const RunSettings& settings, Device& device)
    : plan_(plan),
      context_(context),
      settings_(settings),
      device_(device),
      profile_{context.rank, FindMemoryPeak(plan, half_weights)} {
  Within("--profile_folder", [&] { SaveRankProfile(profile_, settings.profile_folder); });
}

Instruments RankProfiler::Attach() {
  if (settings_.digest_values)
    return {.probes = digests_.emplace(plan_.main.program, context_, device_).probes()};
  return {.timer =
              &timer_.emplace(device_, settings_.profile_end_step - settings_.profile_start_step)};
}

void RankProfiler::BeforeStep(int64_t step, const Executor& executor) {
  if (timer_ && step >= settings_.profile_start_step) timer_->Snapshot();
  if (digests_ && step + 1 == settings_.profile_end_step) digests_->Begin(executor);
}

void RankProfiler::Save(const Executor& executor, double clock_offset) {
  if (digests_) profile_.values = digests_->End(executor);
  if (timer_) {
    timer_->Snapshot();
    profile_.launches = DescribeLaunches(timer_->launches(), plan_.main, context_);
    for (const std::vector<LaunchTimer::Span>& step : timer_->Read()) {
      Ints& starts = profile_.starts.emplace_back();
      Ints& durations = profile_.durations.emplace_back();
      for (const LaunchTimer::Span& span : step) {
        starts.push_back(span.start + std::llround(1e9 * clock_offset));
        durations.push_back(span.duration);
      }
    }
  }
  SaveRankProfile(profile_, settings_.profile_folder);
}

}  // namespace shakedown
