#pragma once

#include <map>
#include <string>

#include "tuner/format/result.h"

namespace shakedown {

// A reference run with --digest, and what it takes to judge another run by it.
struct Yardstick {
  const TrialResult& reference;
  // The reference again under --nudge_weights, which shows what rounding does to each of its
  // numbers. Without it they get the least tolerance, so a run that passes needs no such run.
  const TrialResult* perturbed = nullptr;
  // Of the matmuls' inputs. TF32 rounds as fp16 does.
  DType precision = DType::kFloat32;
  // The number of elements of each parameter.
  std::map<std::string, int64_t> elements;
};

struct Agreement {
  // Empty if the run trains as the reference does.
  std::string why_not;
  // The gradients whose direction the reference's own rounding changes too much to compare, and of
  // which only the norm was.
  int compared_by_norm = 0;
  // Every gradient is zero in both runs, so their agreement shows nothing.
  bool has_no_gradients = false;
};

// Compares the gradients and the update of the first step that changes the weights, which must be
// the same step in both runs, and the losses around it. docs/tuning.md gives the tolerances.
Agreement CompareTraining(const TrialResult& run, const Yardstick& yardstick);

}  // namespace shakedown
