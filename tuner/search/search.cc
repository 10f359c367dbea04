#include "tuner/search/search.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/clock.h"
#include "tuner/format/summary.h"
#include "tuner/search/batch_statistics.h"

namespace shakedown {
namespace {

using Status = Candidate::Status;

constexpr double kSecondsARun = 0.5;
// A step this many times as long as the best one's ends its run.
constexpr double kClearLoser = 2;
// A machine's speed can move this much from one run to the next, so a candidate within this share
// of the best stays in until the two have run in turns.
constexpr double kWithinReach = 0.75;
constexpr size_t kRunsToPart = 3;
constexpr size_t kMostFinalists = 3;
constexpr size_t kMostRuns = 4;
// A search takes a run for every third candidate that fits, but may always take this many.
constexpr int kLeastRuns = 10;

bool IsPlainDataParallel(const Strategy& strategy) {
  return strategy == Strategy{.dp = strategy.dp, .precision = strategy.precision};
}

bool IsOpen(const Candidate& candidate) {
  return candidate.status == Status::kOk && candidate.runs.empty();
}

}  // namespace

Search::Search(const Model& model, const Planner& planner, TrialStore& store,
               const SearchOptions& options, Report report)
    : model_(model),
      store_(store),
      options_(options),
      report_(std::move(report)),
      check_(model, planner, store, options.settings, options.lone_rank_bytes, candidates_) {}

Ranking Search::Run(std::vector<Candidate> candidates) {
  Ranking prescreened{std::move(candidates)};
  prescreened.Sort();
  candidates_ = std::move(prescreened.candidates);
  try {
    FirstRound();
    Finals();
  } catch (const TrialStore::Interrupted& interruption) {
    signal_ = interruption.signal;
  }
  return Snapshot();
}

bool Search::HasBudget() const {
  return (options_.max_trials == 0 || store_.trials_run() < options_.max_trials) &&
         (options_.max_minutes == 0 || Now() - started_at_ < 60 * options_.max_minutes);
}

// Those that can win, the fastest first. An unverified candidate can only if none is verified.
std::vector<Candidate*> Search::Measured() {
  std::vector<Candidate*> measured;
  for (const Status status : {Status::kOk, Status::kUnverified}) {
    if (!measured.empty()) break;
    for (Candidate& candidate : candidates_) {
      if (candidate.status == status && !candidate.runs.empty()) measured.push_back(&candidate);
    }
  }
  std::ranges::stable_sort(measured, std::greater(),
                           [](const Candidate* one) { return one->Speed().mean; });
  return measured;
}

// A layout is a choice of dp, tp and pp. The best candidate of each layout goes first, as
// predictions err most between layouts, and so does plain data parallelism, which the winner is
// compared with. The rest go by their predictions, each corrected by how its layout has turned out.
void Search::FirstRound() {
  std::vector<Candidate*> open;
  for (Candidate& candidate : candidates_) {
    if (candidate.status == Status::kOk) open.push_back(&candidate);
  }
  const size_t most = options_.exhaustive
                          ? open.size()
                          : std::min(open.size(), std::max<size_t>(open.size() / 7, 4));
  progress_.total = static_cast<int>(most + kMostFinalists * 2);
  most_runs_ =
      options_.exhaustive ? INT32_MAX : std::max(static_cast<int>(open.size()) / 3, kLeastRuns);
  progress_.total = std::min(progress_.total, most_runs_ - 1);
  if (options_.max_trials > 0)
    progress_.total = static_cast<int>(std::min<int64_t>(progress_.total, options_.max_trials));
  std::map<std::string, double> corrections;
  double best_correction = 0;
  const auto predicted_score = [&](const Candidate* one) {
    const auto known = corrections.find(ToString(MeshShapeOf(one->strategy)));
    // Only halfway, as one slow run may be chance.
    return *one->predicted_samples_per_second * (known != corrections.end()
                                                     ? std::sqrt(known->second * best_correction)
                                                     : 1.15 * best_correction);
  };
  while (!open.empty() && HasBudget()) {
    const std::vector<Candidate*> measured = Measured();
    auto next = std::ranges::find_if(
        open, [](const Candidate* one) { return IsPlainDataParallel(one->strategy); });
    if (next == open.end()) next = std::ranges::max_element(open, {}, predicted_score);
    const bool cannot_win =
        !measured.empty() && predicted_score(*next) < kWithinReach * measured[0]->Speed().mean;
    if (!options_.exhaustive && (measured.size() >= most || cannot_win)) break;
    Candidate& candidate = **next;
    open.erase(next);
    Measure(candidate, !options_.exhaustive);
    if (candidate.runs.empty()) continue;
    const double correction = candidate.Speed().mean / *candidate.predicted_samples_per_second;
    double& of_mesh_shape = corrections[ToString(MeshShapeOf(candidate.strategy))];
    of_mesh_shape = std::max(of_mesh_shape, correction);
    best_correction = std::max(best_correction, correction);
  }
}

void Search::Finals() {
  // Candidates of one layout are alike, so the best of each layout comes before the second of any.
  std::vector<Candidate*> finalists;
  std::vector<Candidate*> seconds;
  std::set<std::string> mesh_shapes;
  for (Candidate* const one : Measured()) {
    if (!finalists.empty() && one->Speed().high < kWithinReach * finalists[0]->Speed().low)
      continue;
    (mesh_shapes.insert(ToString(MeshShapeOf(one->strategy))).second ? finalists : seconds)
        .push_back(one);
  }
  finalists.insert(finalists.end(), seconds.begin(), seconds.end());
  finalists.resize(std::min(finalists.size(), kMostFinalists));
  for (size_t runs = 1; finalists.size() > 1; ++runs) {
    std::erase_if(finalists, [](const Candidate* one) { return !one->MayWin(); });
    std::ranges::stable_sort(finalists, std::greater(),
                             [](const Candidate* one) { return one->Speed().mean; });
    if (finalists.empty()) break;
    const Interval leader = finalists[0]->Speed();
    std::erase_if(finalists, [&](const Candidate* one) {
      return one->Speed().high < leader.low * (runs < kRunsToPart ? kWithinReach : 1);
    });
    const int left = most_runs_ - progress_.done - check_.runs();
    const int rivals = std::min(static_cast<int>(finalists.size()), left);
    if (rivals < 2 || runs == kMostRuns || !HasBudget()) break;
    progress_.total = progress_.done + std::min(left, rivals * static_cast<int>(kMostRuns - runs));
    for (int i = 0; i < rivals && HasBudget(); ++i) Measure(*finalists[i], false);
  }
  std::erase_if(finalists, [](const Candidate* one) { return !one->MayWin(); });
  for (const Candidate* const finalist : finalists) {
    if (finalist->Speed().high >= finalists[0]->Speed().low)
      tied_.push_back(ToString(finalist->strategy));
  }
}

RunSettings Search::SettingsFor(const Candidate& candidate, int64_t first_update) const {
  RunSettings settings = options_.settings;
  if (options_.fixed_window) return settings;
  const double steps = kSecondsARun * *candidate.predicted_samples_per_second /
                       static_cast<double>(model_.batch_size);
  const auto timed = static_cast<int64_t>(std::clamp(steps, 3.0, 300.0));
  // The digest takes time up to the step after the first update.
  settings.profile_start_step = std::max(timed / 5, first_update + 2);
  settings.profile_end_step = settings.profile_start_step + timed;
  return settings;
}

void Search::Measure(Candidate& candidate, bool may_give_up) {
  // The reference goes first, so that a budget is not spent on runs that nothing can vouch for.
  RunSettings settings = SettingsFor(candidate, check_.Prepare(candidate.strategy));
  const bool checks_apart = candidate.runs.empty() && check_.NeedsOwnRun(candidate.strategy);
  settings.digest = candidate.runs.empty() && !checks_apart;
  const std::vector<Candidate*> measured = Measured();
  const double limit =
      may_give_up && !measured.empty()
          ? kClearLoser * static_cast<double>(model_.batch_size) / measured[0]->Speed().mean
          : 0;
  std::string name = settings.digest ? "checked" : std::to_string(candidate.runs.size());
  if (options_.fixed_window)
    name += fmt::format("-steps{}-{}", settings.profile_start_step, settings.profile_end_step);
  TrialStore::Outcome outcome = store_.RunUntilUpdate(candidate.strategy, name, settings, limit);
  if (outcome.gave_up && !may_give_up)
    outcome = store_.RunUntilUpdate(candidate.strategy, name + "-whole", settings);
  candidate.folder = outcome.folder;
  if (outcome.gave_up) {
    candidate.Prune(Candidate::PrunedBy::kSlower,
                    "stopped early: its steps took over twice as long as the best one's");
  } else if (outcome.result.error_type) {
    candidate.Reject(Status::kFailed, outcome.result.error_message);
    candidate.error_type = outcome.result.error_type;
  } else {
    if (settings.digest) check_.Judge(candidate, outcome.result, settings);
    if (checks_apart) check_.JudgeOwnRun(candidate, settings);
    candidate.runs.push_back(std::move(outcome.result));
  }
  progress_.event =
      fmt::format("{}: {}", ToString(candidate.strategy),
                  candidate.status == Status::kOk
                      ? FormatRate(candidate.runs.back().samples_per_second) + " samples/s"
                      : fmt::format("{}: {}", Name(candidate.status), candidate.reason));
  progress_.total = std::max(progress_.total, ++progress_.done);
  report_(Snapshot(), progress_);
}

Ranking Search::Snapshot() const {
  Ranking ranking{candidates_, store_.trials_run()};
  for (Candidate& candidate : ranking.candidates) {
    if (!IsOpen(candidate)) continue;
    if (signal_ != 0 || !HasBudget()) {
      candidate.Prune(Candidate::PrunedBy::kNotTried, "not tried before the search ended");
    } else {
      candidate.Prune(Candidate::PrunedBy::kSlower,
                      "not tried: predicted to be slower than those that were");
    }
  }
  ranking.Sort();
  // The winner comes from the finals, whatever one lucky run of another says.
  const auto is_finalist = [&](const Candidate& one) {
    return std::ranges::count(tied_, ToString(one.strategy)) > 0;
  };
  const auto winner = std::ranges::find_if(ranking.candidates, is_finalist);
  if (winner != ranking.candidates.end())
    std::rotate(ranking.candidates.begin(), winner, winner + 1);
  for (Candidate& candidate : ranking.candidates) {
    if (!candidate.MayWin() || &candidate == ranking.best()) continue;
    if (is_finalist(candidate)) ranking.tied.push_back(ToString(candidate.strategy));
    if (candidate.status == Status::kUnverified) continue;
    const double share = candidate.Speed().mean / ranking.best()->Speed().mean;
    candidate.reason =
        is_finalist(candidate) ? "tied with the winner"
        : share >= 1
            ? "not a finalist; its one run was level with the winner, which was measured again"
            : fmt::format("ran at {:.0f}% of the winner's speed", 100 * share);
  }
  ranking.caveats = check_.notes();
  if (ranking.best() == nullptr) return ranking;
  if (std::string caveat = StatisticsCaveat(model_, ranking.best()->strategy); !caveat.empty())
    ranking.caveats.push_back(std::move(caveat));
  return ranking;
}

}  // namespace shakedown
