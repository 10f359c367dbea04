// A rank report holds one rank's measurements and says how that rank ended. A worker passes it to
// its supervisor, and the reports of all ranks are aggregated into the trial's result. Its
// serialized form has no version, so it may pass between the processes of one run but must not be
// kept.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/execution_plan.h"

namespace shakedown {

// A few numbers that stand in for a gradient when runs in different processes are compared.
struct GradientDigest {
  double norm = 0;
  // Dot products with fixed random vectors in [-1, 1), drawn by the element's global index.
  std::vector<double> projections;
  // The same dot products, each as several partial sums. See runtime/digest.h.
  std::vector<double> sketch;
};
using Digest = std::map<std::string, GradientDigest>;

// What --digest records of the first step that updates the weights, besides its gradients.
struct UpdateDigest {
  int64_t step = 0;
  // For each weight and each variable of the optimizer: its norm after the step, and the sketch of
  // the step's change to it.
  Digest variables;
};

// Where --check_numerics found the first value that is not finite.
struct BadValue {
  std::string op;
  std::string variable;
  Strings call_stack;
  // The op's inputs, as .npy files.
  Strings saved_inputs;
};

struct RankReport {
  enum class Ending {
    kFinished,
    kFailed,
    kStalled,    // no progress within the timeout
    kStopped,    // by its supervisor, because another rank had ended badly
    kSignalled,  // asked to stop, as launchers ask all ranks when one dies
    kSilent,     // it joined the run, and never reported
  };

  int rank = 0;
  Ending ending = Ending::kFailed;
  ErrorType error_type = ErrorType::kFatal;
  std::string error_message;
  // -1 outside the steps.
  int64_t error_step = -1;
  BadValue bad_value;
  // Such as "in step 3, at op mul".
  std::string place;
  // On the wall clock, which is the only one that hosts share.
  double ended_at = 0;
  // When it ended it was waiting for other ranks, so it is unlikely to be the cause.
  bool was_waiting = false;

  // These are empty or zero until the rank gets far enough to know them.
  std::string device;
  std::string hardware;
  int threads = 0;
  MemoryBreakdown memory;
  int64_t parameter_count = 0;
  double matmul_flops = 0;
  double recomputed_flops = 0;
  double loss_scale = 1;
  int64_t skipped_steps = 0;
  Strings synthetic_inputs;
  bool synthetic_weights = false;
  double setup_seconds = 0;
  int64_t host_peak_bytes = 0;
  int64_t host_bytes_before = 0;
  std::vector<double> losses;
  std::vector<double> step_seconds;
  Digest digest;
  UpdateDigest update;
  std::vector<Fallback> fallbacks;
  // For one step.
  std::map<std::string, double> phase_seconds;
  std::map<std::string, int64_t> collective_bytes;
  // Under --trace, as Tracer writes it.
  std::string trace;

  void SetFailure(const Error& error, Ending how = Ending::kFailed);
};

std::string Serialize(const RankReport& report);
RankReport ParseRankReport(std::string_view bytes);

}  // namespace shakedown
