#pragma once

#include "base/clock.h"
#include "tuner/search/reference_check.h"

namespace shakedown {

struct SearchOptions {
  RunSettings settings;
  // Whether the settings' window is the user's. If not, each run is given about half a second.
  bool fixed_window = false;
  bool exhaustive = false;
  // 0 for no limit. They count what this search starts.
  int64_t max_trials = 0;
  double max_minutes = 0;
  // What a rank may take when it has the host to itself, as a reference may.
  int64_t lone_rank_bytes = 0;
};

struct SearchProgress {
  // What has just ended.
  std::string event;
  int done = 0;
  // A guess, which may change.
  int total = 0;
};

// Measures the candidates that passed the prescreen, checks each against a reference run, and
// measures the finalists again until one is ahead or they tie.
class Search {
 public:
  using Report = std::function<void(const Ranking&, const SearchProgress&)>;

  // The arguments must outlive it. `report` is called after each run.
  Search(const Model& model, const Planner& planner, TrialStore& store,
         const SearchOptions& options, Report report);

  // A signal to stop ends it with what is known so far.
  Ranking Run(std::vector<Candidate> candidates);
  // The signal that stopped it, or 0.
  int signal() const { return signal_; }

 private:
  void FirstRound();
  void Finals();
  bool HasBudget() const;
  void Measure(Candidate& candidate, bool may_give_up);
  RunSettings SettingsFor(const Candidate& candidate, int64_t first_update) const;
  std::vector<Candidate*> Measured();
  Ranking Snapshot() const;

  const Model& model_;
  TrialStore& store_;
  const SearchOptions& options_;
  Report report_;
  double started_at_ = Now();
  std::vector<Candidate> candidates_;
  ReferenceCheck check_;
  SearchProgress progress_;
  // Those that are recalled count too, so that a resumed search ends as a whole one would.
  int most_runs_ = 0;
  Strings tied_;
  int signal_ = 0;
};

}  // namespace shakedown
