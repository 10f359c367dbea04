// A trial's result holds the measurements of all its ranks, the cause of a failure, and what it
// takes to repeat the run. This header writes and reads it as result.json, whose keys
// docs/formats.md explains. ParseResult throws for text that is not a result, or whose schema is
// newer than kResultVersion.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tuner/format/rank_report.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

constexpr int kResultVersion = 1;

// What it takes to repeat a run.
struct Provenance {
  std::string run_token;
  std::string command;
  std::string packed_with;
  std::string model;
  std::string strategy;
  std::string program_hash;
  std::string build;
  std::string hardware;
  uint64_t seed = 0;
  int threads = 0;
  RunSettings settings;
};

// Whether a replay ended as the run on record did.
struct Recurrence {
  // Empty where there is no record to compare with.
  std::optional<bool> recurred;
  std::string explanation;
};

struct TrialResult {
  std::optional<ErrorType> error_type;
  std::string error_message;
  std::optional<int> error_rank;
  std::optional<int64_t> error_step;
  std::optional<BadValue> bad_value;

  // These four are -1 on failure.
  double throughput = -1;
  double samples_per_second = -1;
  double model_tflops_per_second = -1;
  // This one counts recomputation too.
  double hardware_tflops_per_second = -1;

  // The final loss scale, and the number of steps whose update was skipped for overflow. Without
  // loss scaling they keep these defaults.
  double loss_scale = 1;
  int64_t skipped_steps = 0;

  std::vector<double> losses;
  std::vector<double> step_seconds;
  std::vector<double> rank_mean_step_seconds;
  std::map<std::string, double> phase_seconds;
  std::map<std::string, int64_t> collective_bytes;
  // False where one rank ran without its peers.
  bool real = true;
  double setup_seconds = 0;
  std::string device;
  int world_size = 1;
  int64_t batch_size = 0;
  int64_t parameter_count = 0;
  // Of the rank that needs the most memory.
  MemoryBreakdown memory;
  int64_t host_peak_bytes = 0;
  // Before the arena was allocated.
  int64_t host_bytes_before = 0;
  Strings synthetic_inputs;
  bool synthetic_weights = false;
  Digest digest;
  UpdateDigest update;
  // Over all ranks, without repeats.
  std::vector<Fallback> fallbacks;
  Provenance provenance;
  std::optional<Recurrence> replay;

  // The nearest-rank percentile of `step_seconds`, which must not be empty.
  double StepSecondsPercentile(double percent) const;
};

std::string ToJson(const TrialResult& result);
// Keys that are missing keep their defaults, so a result from Paddle's own runner is read too.
TrialResult ParseResult(std::string_view json);

}  // namespace shakedown
