// The whole of `shakedown tune`: it probes the machine, plans the candidates, measures and checks
// the most promising, and keeps the search's folder up to date. It shows its progress on standard
// error.

#pragma once

#include <functional>
#include <optional>
#include "tuner/launch/launcher.h"
#include "tuner/pack/pack.h"
#include "tuner/search/search.h"
#include "tuner/search/space_request.h"

namespace shakedown {

struct TuneRequest {
  ModelSource source;
  PackOptions pack;
  // Empty takes all the GPUs, two ranks on the CPU, or what the launcher starts.
  std::optional<int> devices;
  SpaceRequest space;
  SearchOptions options;
  fs::path out;
  // What is started for each rank.
  fs::path program = TrialProgram();
};

struct TuneOutcome {
  Ranking ranking;
  // By a signal. The same request then resumes the search.
  bool was_interrupted = false;
  // The winner, the notes and where the report is, in a few lines.
  std::string conclusion;
};

// `on_device` is told "cpu" or "cuda" once that is settled. Call it before any thread starts.
TuneOutcome Tune(TuneRequest request,
                 const std::function<void(const std::string&)>& on_device = {});

// The table of candidates and the conclusion, for a terminal.
std::string ToText(const TuneOutcome& outcome);

}  // namespace shakedown
