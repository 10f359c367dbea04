#pragma once

#include <vector>

#include "comm/group_map.h"
#include "tuner/format/context.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// What an axis of the mesh splits.
enum class AxisStyle {
  kBatch,
  kMicroBatch,   // the batch too, but over time
  kAlternating,  // weights by columns and then by rows, as Megatron-LM does
  kColumns,      // every weight by columns, and activations by features
  kGatherRows,   // as kAlternating, but between a pair of matmuls the samples are split
  kScatterRows,  // the same, starting with the second of the pair
};

struct MeshAxis {
  int64_t group_id = 0;
  int64_t size = 1;
  AxisStyle style = AxisStyle::kBatch;

  bool splits_batch() const {
    return style == AxisStyle::kBatch || style == AxisStyle::kMicroBatch;
  }
};

// The ranks of a strategy as a grid. A rank's number counts its stage first, then its replica, then
// its place in the tensor-parallel grid, so that neighbouring ranks are those that talk most.
//
// A 2D grid is an axis of rows, which splits the batch and has each weight in equal parts that are
// gathered for use, and one of kColumns. 2.5D adds a depth that splits only the batch. A 3D grid is
// the axis of rows with one of kGatherRows and one of kScatterRows.
class Mesh {
 public:
  static constexpr int64_t kDataRing = 0;
  static constexpr int64_t kDepthRing = 1;
  static constexpr int64_t kRowRing = 2;
  static constexpr int64_t kColumnRing = 3;
  static constexpr int64_t kSecondColumnRing = 4;

  // Refuses a batch that does not divide.
  Mesh(const Strategy& strategy, int64_t batch_size);

  // Those with more than one member, in the order in which they divide a program.
  const std::vector<MeshAxis>& axes() const { return axes_; }
  int64_t SizeOf(int64_t group_id) const;
  int64_t micro_batches() const { return micro_batches_; }
  int StageOf(int rank) const { return rank / stage_ranks_; }
  // The equal runs that the axes of style kBatch cut a batch into, and the one that a rank reads.
  int batch_parts() const { return batch_parts_; }
  int BatchPartOf(int rank) const { return rank % stage_ranks_ / (stage_ranks_ / batch_parts_); }

  // Ring kPipelineRing + i joins the ranks at the same place in the stages `stage_sets[i]`.
  GroupMap GroupsOf(int rank, const std::vector<std::vector<int>>& stage_sets) const;

 private:
  std::vector<MeshAxis> axes_;
  int64_t micro_batches_ = 1;
  int stage_ranks_;
  int batch_parts_ = 1;
};

}  // namespace shakedown
