#include "tuner/check/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "tuner/check/answers.h"
#include "tuner/format/summary.h"

namespace shakedown {
namespace {

constexpr double kDriftFactor = 10;
// A slowdown must show in so many more runs before it counts.
constexpr int kConfirmations = 4;
// Reading the clock and waking the data thread vary by about this much.
constexpr double kTimerNoiseSeconds = 2e-6;

void CompareFigure(const char* what, const char* unit, double was, double is, double max_growth,
                   Findings& findings) {
  if (is == was) return;
  const std::string percent = was > 0 ? fmt::format(" ({:+.3g}%)", 100 * (is / was - 1)) : "";
  (is > was * (1 + max_growth) ? findings.failures : findings.notes)
      .push_back(fmt::format("{} {} from {:.0f} to {:.0f}{}{}", what, is > was ? "grew" : "fell",
                             was, is, unit, percent));
}

void ComparePlans(const PlanFigures& was, const PlanFigures& is, double max_growth,
                  Findings& findings) {
  if (was.ranks != is.ranks)
    findings.notes.push_back(fmt::format("it had {} rank(s) and has {}", was.ranks, is.ranks));
  CompareFigure("planned memory", " bytes", was.memory_bytes, is.memory_bytes, max_growth,
                findings);
  CompareFigure("FLOPs", "", was.flops, is.flops, max_growth, findings);
  CompareFigure("collective traffic", " bytes", was.collective_bytes, is.collective_bytes,
                max_growth, findings);
}

// Where the files are as recorded only rounding can differ, which some models amplify. The
// tolerance then rises to a multiple of what rounding the weights does.
void CompareAnswers(const Answers& was, const Answers& is, bool same_files, double rtol,
                    const Reruns& reruns, Findings& findings) {
  if (const Strings differences = ShapeDifferences(was, is); !differences.empty()) {
    findings.failures.insert(findings.failures.end(), differences.begin(), differences.end());
    return;
  }
  const std::vector<Deviation> deviations = Deviations(was, is);
  const auto beyond = [&](const Deviation& one) { return one.relative > rtol; };
  if (std::ranges::none_of(deviations, beyond)) return;

  const std::vector<Deviation> drifts =
      same_files ? Deviations(is, reruns.perturbed()) : std::vector<Deviation>(deviations.size());
  double drift = 0;
  for (size_t i = 0; i < deviations.size(); ++i) {
    // Two runs that have parted may cross again by chance, so a loss has the drift of those before.
    const double own = std::isfinite(drifts[i].relative) ? drifts[i].relative : 0;
    drift = i < was.losses.size() ? std::max(drift, own) : own;
    const Deviation& one = deviations[i];
    if (!beyond(one) || one.relative <= kDriftFactor * drift) continue;
    findings.failures.push_back(
        fmt::format("{} was {:.9g} and is now {:.9g}{}", one.what, one.reference, one.actual,
                    std::isfinite(one.relative)
                        ? fmt::format(", off by {:.2g} (--rtol {:g})", one.relative, rtol)
                        : ""));
    return;
  }
  findings.notes.push_back(fmt::format(
      "from {} on it is beyond --rtol, but within ten times what rounding the weights does",
      std::ranges::find_if(deviations, beyond)->what));
}

void CompareSpeeds(double was, double is, double max_slowdown, const Reruns& reruns,
                   Findings& findings) {
  const double limit = was * (1 + max_slowdown) + kTimerNoiseSeconds;
  if (is <= limit) return;
  for (int run = 0; run < kConfirmations && is > limit; ++run)
    is = std::min(is, reruns.step_seconds());
  if (is <= limit) {
    findings.notes.push_back("measured again, a step took " + FormatStepTime(is));
    return;
  }
  findings.failures.push_back(fmt::format(
      "a step took {} and now takes {} at best in {} runs, {} times as long (--max_slowdown {:g}%)",
      FormatStepTime(was), FormatStepTime(is), kConfirmations + 1, FormatRate(is / was),
      100 * max_slowdown));
}

}  // namespace

Findings CompareWithRecord(const Observation& recorded, const Observation& now,
                           const Tolerances& tolerances, const Reruns& reruns) {
  Findings findings;
  Strings changed;
  for (const auto& [kind, hash] : now.hashes) {
    if (!recorded.hashes.contains(kind) || recorded.hashes.at(kind) != hash)
      changed.push_back(kind);
  }
  if (!changed.empty())
    findings.notes.push_back(fmt::format("changed since the record: {}", Join(changed)));
  if (std::ranges::count(changed, "weights") > 0 && now.hashes.at("weights") == kSyntheticWeights)
    findings.failures.emplace_back("it was recorded with weights, which are gone");
  ComparePlans(recorded.plan, now.plan, tolerances.max_growth, findings);
  if (!recorded.run || !now.run) return findings;

  const RunFigures& was = *recorded.run;
  const RunFigures& is = *now.run;
  if (was.profile_end_step != is.profile_end_step) {
    findings.failures.push_back(
        fmt::format("the record is of {} steps, not {}; leave out --profile_end_step, or --record",
                    was.profile_end_step, is.profile_end_step));
    return findings;
  }
  CompareAnswers(was.answers, is.answers, changed.empty(), tolerances.rtol, reruns, findings);
  if (was.machine != is.machine) {
    if (tolerances.max_slowdown)
      findings.notes.push_back("speed is not compared, as it was recorded on " + was.machine);
    return findings;
  }
  if (recorded.plan.memory_bytes == now.plan.memory_bytes &&
      was.fusion_version == is.fusion_version) {
    CompareFigure("the arena with its workspace", " bytes", was.peak_bytes, is.peak_bytes,
                  tolerances.max_growth, findings);
  }
  if (tolerances.max_slowdown) {
    CompareSpeeds(was.step_seconds, is.step_seconds, *tolerances.max_slowdown, reruns, findings);
  }
  return findings;
}

std::string FormatStepTime(double seconds) { return FormatRate(1e3 * seconds) + " ms"; }

}  // namespace shakedown
