#pragma once

#include "tuner/format/context.h"

namespace shakedown {

// A rank's coordinates in the mesh, and with them its shard of each variable.
class RankPlace {
 public:
  explicit RankPlace(const TrialContext& context) : context_(context) {}

  // This rank's shard of a global tensor.
  HostTensor LocalShard(const std::string& variable, HostTensor global) const;
  // The process groups along which the variable is replicated.
  Ints ReplicaAxes(const std::string& variable) const;
  // Whether an earlier rank of its stage holds a replica of the same shard.
  bool HasCopy(const std::string& variable) const;
  // Whether a later rank of its stage holds a replica of the same shard.
  bool HasLaterCopy(const std::string& variable) const;
  // Maps the elements of its shard, which has `elements` of them, to their global indices.
  ShardIndex IndexOf(const std::string& variable, int64_t elements) const;
  // Whether the global tensor needs the shards or partial values of other ranks.
  bool IsShared(const std::string& variable) const;
  // Its shard in place in the global tensor, with zeros elsewhere. Summed over the ranks for which
  // HasCopy is false, and over the micro-batches that differ, these give the global tensor.
  HostTensor PartialOfGlobal(const std::string& variable, HostTensor local,
                             int64_t micro_batch = 0) const;
  int64_t PositionIn(int64_t group_id) const;
  const ShardingSpec& ShardingOf(const std::string& variable) const;

 private:
  const TrialContext& context_;
  const ShardingSpec replicated_;
};

}  // namespace shakedown
