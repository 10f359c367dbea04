// A rank's profile is what it records for `shakedown profile`: its memory peak, and either the
// times of its launches or the digests of its values. The file has no version, so it may pass from
// a run to the command that started it but must not be kept.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "tuner/trial/memory_peak.h"

namespace shakedown {

struct ProfiledLaunch {
  // The ops whose work it does, such as "fused_matmul+gelu".
  std::string op;
  // The first output of its last op, or else what it sends, under one name for all micro-batches.
  std::string variable;
  std::string module;
  Phase phase = Phase::kForward;
  // Collectives and copies from the host may run beside the other ops.
  bool communicates = false;
  // Of its matmuls, convolutions and attention.
  double flops = 0;
  bool in_half_precision = false;
  // What it reads and writes; for a collective, what it receives.
  double bytes = 0;

  // The rest is for collectives. Groups with the same members are numbered in the order of their
  // ids, which is how ranks tell them apart.
  std::vector<int> members;
  int group_number = 0;
  // The rank that it sends to and receives from, or -1 if all members take part.
  int peer = -1;
  // Tensors. Without a peer, `sent` counts the calls that the members must match.
  int sent = 0;
  int received = 0;
};

// The sketch of one tensor on one rank. See runtime/digest.h.
struct ValueDigest {
  // In the order of a step. A variable is digested before the step, and a parameter also after it.
  enum class Moment { kStart, kForward, kBackward, kUpdated };
  // All but the first have the same meaning in any program of the same model.
  enum class Kind { kIntermediate, kInput, kVariable, kOutput, kGradient };

  std::string name;
  Moment moment = Moment::kStart;
  Kind kind = Kind::kIntermediate;
  std::string op;
  std::string module;
  // The parameter that this is, or the variable whose gradient this is.
  std::string parameter;
  int stage = 0;
  int order = 0;
  // Of the global tensor.
  Shape shape;
  bool in_half_precision = false;
  // It may or may not be a factor of this value. It is divided out of those known to be gradients.
  double loss_scale = 1;
  // Whether the sharding spec says how the ranks' sketches add up to that of the global tensor.
  bool combines = true;
  // Its position along each group that shards it or sums it. Replicas have the same.
  Ints part;
  std::vector<double> sketch;
};

struct RankProfile {
  int rank = 0;
  MemoryPeak memory;
  std::vector<ProfiledLaunch> launches;
  // By timed step and then by launch, in nanoseconds on rank 0's clock. The duration is negative
  // where a conditional block skipped the launch.
  std::vector<Ints> starts;
  std::vector<Ints> durations;
  std::vector<ValueDigest> values;
};

void SaveRankProfile(const RankProfile& profile, const fs::path& folder);
// Empty if the rank did not get as far as its memory plan.
std::optional<RankProfile> LoadRankProfile(const fs::path& folder, int rank);

}  // namespace shakedown
