// Lists what a rank's arena holds when the most of it is in use, by kind, by module and by tensor.
// It reads the memory plan, and needs no device.

#pragma once

#include <array>
#include <string>
#include <vector>

#include "ops/fusion/fusion.h"
#include "runtime/memory_profile.h"

namespace shakedown {

struct MemoryPeak {
  // The last is what the temporaries' part of the arena has free at the peak.
  enum Kind {
    kParameters,
    kOptimizerState,
    kWeightCopies,
    kGradients,
    kActivations,
    kWorkspace,
    kFragmentation,
    kKinds
  };
  // As JSON has them.
  static constexpr std::array<const char*, kKinds> kNames = {
      "parameters",  "optimizer_state", "weight_copies", "gradients",
      "activations", "workspace",       "fragmentation"};

  struct Tensor {
    std::string name;
    // Such as "f32[4,8]".
    std::string type;
    Kind kind = kActivations;
    std::string module;
    int64_t bytes = 0;
    // False for a persistable variable.
    bool is_temporary = true;
  };

  // The op that runs at the peak, as messages describe it, and its phase.
  std::string op;
  std::string phase;
  // They add up to the arena.
  std::array<int64_t, kKinds> by_kind{};
  // Every tensor in the arena at the peak, the largest first.
  std::vector<Tensor> tensors;
  // Over the step: the persistable variables, and then the three kinds of temporaries.
  std::vector<std::vector<int64_t>> over_step;
  // Where the peak is, as a share of the step's ops.
  double position = 0;

  int64_t total() const;
};

MemoryPeak FindMemoryPeak(const ExecutionPlan& plan, const std::vector<HalfWeight>& half_weights);

// Such as "optimizer state".
std::string InWords(MemoryPeak::Kind kind);

// As results have them, by Phase.
constexpr std::array<const char*, kTimedPhases> kPhaseNames = {"forward", "backward", "optimizer",
                                                               "communication"};

}  // namespace shakedown
