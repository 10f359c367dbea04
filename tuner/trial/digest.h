// A digest reduces a tensor to its norm and a few random projections, by which runs under different
// strategies are compared. The projections are drawn by global element index, so the digests of a
// tensor's shards combine into that of the global tensor.

#pragma once

#include "runtime/digest.h"
#include "runtime/executor.h"
#include "tuner/format/rank_report.h"
#include "tuner/trial/rank_place.h"

namespace shakedown {

// The digest of a tensor on the host, or of a shard with this index.
GradientDigest DigestOf(const HostTensor& tensor, const ShardIndex& index = {});

// Device memory for digest jobs: their `armed` flag, which is off, and from kArenaAlignment on this
// many sums.
std::shared_ptr<std::byte> AllocateDigestSums(Device& device, int64_t count);
// Empty if the job has never run, as in a skipped conditional block.
std::optional<GradientDigest> ReadDigest(Device& device, const DigestJob& job);

// Each parameter's gradient as backward leaves it. The copies of tied weights are left out.
std::vector<std::pair<std::string, ValueId>> ParameterGradients(const Program& program);

// Digests the first step that updates the weights, which with loss scaling is the first that does
// not overflow. That step runs the same fused, overlapped and captured launches as any other.
//
// Probes digest each gradient as backward leaves it: summed over the replicas, and before clipping
// or weight decay. The update is the difference between digests of the weights and the optimizer's
// state before and after the step. Where ranks hold the same shard, the first digests its gradient
// and the last its update, so that replicas which drift apart are noticed.
class StepDigest {
 public:
  // The arguments must outlive it. The digests go to `report`.
  StepDigest(const Program& program, const TrialContext& context, Device& device,
             RankReport& report);

  // For the executor, which must not outlive this.
  std::vector<Probe> probes() const;
  // Call it before each step, and once more after the last.
  void BeforeStep(int64_t step, const Executor& executor);

 private:
  struct Tensor {
    std::string variable;
    // For a gradient.
    ValueId value = kNoValue;
    // Without its `data`.
    DigestJob job;
    // For a variable.
    GradientDigest before;
  };

  void FindGradients(const Program& program);
  void FindUpdated(const Program& program);
  void AllocateSums();
  void Arm(bool armed);
  bool Overflowed(const Executor& executor) const;
  GradientDigest DigestNow(const Tensor& tensor, const Executor& executor) const;

  RankPlace place_;
  Device& device_;
  RankReport& report_;
  std::vector<Tensor> gradients_;
  std::vector<Tensor> updated_;
  // The flag that arms the probes, and then the sums.
  std::shared_ptr<std::byte> memory_;
  bool scales_loss_ = false;
  bool done_ = false;
};

}  // namespace shakedown
