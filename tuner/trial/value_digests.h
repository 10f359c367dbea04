#pragma once

#include "runtime/executor.h"
#include "tuner/trial/modules.h"
#include "tuner/trial/rank_place.h"
#include "tuner/trial/rank_profile.h"

namespace shakedown {

// Digests the inputs, the variables and the last version of every floating-point value of one step.
// It uses probes, so the step runs fused and overlapped as any other does.
class ValueDigests {
 public:
  // The arguments must outlive it.
  ValueDigests(const Program& program, const TrialContext& context, Device& device);

  // For the executor, which must not outlive this.
  std::vector<Probe> probes() const;
  // Call these two around the step.
  void Begin(const Executor& executor);
  std::vector<ValueDigest> End(const Executor& executor);

 private:
  struct Piece {
    ValueId value = kNoValue;
    DigestJob job;
    // A device digests only floats, so a batch of integers is copied here for the host.
    std::shared_ptr<std::byte> copy;
  };
  struct Entry {
    ValueDigest digest;
    // One for each micro-batch that holds a part of it.
    std::vector<Piece> pieces;
    // Whether fp16's loss scale may be a factor of it.
    bool is_scaled = false;
  };

  // `copies` are the value's in the earlier micro-batches.
  Entry EntryOf(ValueId value, const Values& copies) const;
  void AddValues();
  void AddVariables();
  void AllocateSums();
  // Empty if it was never computed.
  std::vector<double> SketchOf(const Entry& entry) const;
  void DigestVariables(ValueDigest::Moment moment, const Executor& executor);

  const Program& program_;
  const TrialContext& context_;
  Device& device_;
  RankPlace place_;
  ModuleIndex modules_;
  std::vector<Entry> values_;
  std::vector<Entry> variables_;
  // The flag that arms the probes, and then the sums.
  std::shared_ptr<std::byte> memory_;
  double loss_scale_ = 1;
};

}  // namespace shakedown
