#pragma once

#include "tuner/format/context.h"

namespace shakedown {

// A rank's place in the mesh, and with that in each variable.
class RankPlace {
 public:
  explicit RankPlace(const TrialContext& context) : context_(context) {}

  // Its part of a whole variable.
  HostTensor LocalShard(const std::string& variable, HostTensor whole) const;
  // Whether another rank of its stage, which comes first, has the same part.
  bool HasCopy(const std::string& variable) const;
  // Whether another rank of its stage, which comes later, has the same part.
  bool HasLaterCopy(const std::string& variable) const;
  // Where the elements of its part, which has that many, are in the whole variable.
  ShardIndex IndexOf(const std::string& variable, int64_t elements) const;
  // Whether it takes other ranks' parts or terms to make the variable whole.
  bool IsShared(const std::string& variable) const;
  // Its part in place in the whole variable, with zeros around it. Over the ranks that have no mere
  // copy, and over the micro-batches that differ, these add up to the variable.
  HostTensor PartialOfGlobal(const std::string& variable, HostTensor part,
                             int64_t micro_batch = 0) const;
  const ShardingSpec& ShardingOf(const std::string& variable) const;

 private:
  int64_t PositionIn(int64_t group_id) const;

  const TrialContext& context_;
  const ShardingSpec replicated_;
};

}  // namespace shakedown
