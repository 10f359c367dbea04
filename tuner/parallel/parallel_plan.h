// A parallel plan says how a model's training is spread over ranks, in the terms of XLA's SPMD
// partitioner and PyTorch's DTensor: a mesh of named axes, sharding annotations on values, a map of
// pipeline stages to ranks, and a schedule for each rank. A Strategy compiles to one
// (compile_strategy.h), and Parallelize applies it. No pass sees the Strategy.

#pragma once

#include <compare>
#include <functional>
#include <map>
#include <optional>
#include "graph/tensor_type.h"
#include "tuner/format/schedule.h"
#include "tuner/parallel/mesh.h"

namespace shakedown {

// How the ranks of one mesh axis hold a value, as in PyTorch's DTensor.
struct Placement {
  enum class Kind {
    kReplicate,
    kShard,    // each has an equal shard of `dimension`, padded with zeros at its end
    kPartial,  // the value is the sum of what they have
  };

  Kind kind = Kind::kReplicate;
  int dimension = 0;

  static Placement Shard(int dimension) { return {Kind::kShard, dimension}; }
  static Placement Partial() { return {Kind::kPartial}; }
  bool is_shard() const { return kind == Kind::kShard; }
  bool is_partial() const { return kind == Kind::kPartial; }

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the comparison with 0 for one of pointers
  auto operator<=>(const Placement&) const = default;
};

// How an axis shards the weights of matmuls, convolutions and embeddings that have no annotation.
struct WeightSharding {
  // Whether a layer whose input is replicated is row-parallel. Otherwise it is column-parallel.
  bool starts_with_rows = false;
  // A layer whose input arrives sharded by features is row-parallel, as in Megatron-LM.
  bool pairs_columns_with_rows = true;
  // Layers that share an input are column-parallel, so that one all-gather serves them all.
  bool columns_for_shared_input = false;
  // A row-parallel layer's result is reduce-scattered along this dimension, which may count from
  // the end. Without one it is all-reduced.
  std::optional<int> scatter_dimension;
  // The backward pass all-gathers activations again in place of keeping them, as SUMMA does.
  bool gathers_again_in_backward = false;
};

// How the program is partitioned along one axis.
struct AxisSharding : MeshAxis {
  enum class Kind {
    // Each rank has its own samples. The data loader shards an input's first dimension, and batch
    // norm takes its statistics per rank.
    kData,
    // The same, but the shards run one after another and accumulate their gradients. It is no axis
    // of the mesh; see MicroBatchAxis.
    kMicroBatch,
    // The ranks compute exactly what one rank would. Sizes that do not divide are padded.
    kTensor,
  };

  Kind kind = Kind::kData;
  // Placements of inputs, parameters or intermediate values, by name. The rest are propagated.
  std::map<std::string, Placement, std::less<>> annotations;
  // Only for kTensor.
  std::optional<WeightSharding> weights;

  bool shards_batch() const { return kind != Kind::kTensor; }
  bool accumulates() const { return kind == Kind::kMicroBatch; }
  // Whether a rank reads only its shard of an input with this placement, and not the global input.
  bool LoaderShards(Placement input) const {
    return kind == Kind::kData && input == Placement::Shard(0);
  }
};

MeshAxis MicroBatchAxis(int64_t micro_batches);

// An axis over which parameters, their gradients and the optimizer's state are sharded as flat
// tensors, as in ZeRO and FSDP.
struct ParameterSharding : MeshAxis {
  // The parameters are all-gathered once per step, and not once per micro-batch (ZeRO 1 and 2).
  bool gathers_once = false;
  // They are freed after the forward pass, and all-gathered again for the backward pass (ZeRO 3).
  bool reshards_after_forward = false;
  // Gradients accumulate unsharded, and are reduce-scattered once (ZeRO 1). Only for the last axis.
  bool scatters_after_accumulation = false;
};

// What is kept in host memory: nothing, the optimizer's state, or the parameters too.
enum class Offload { kNone, kOptimizer, kAll };

struct ParallelPlan {
  // The mesh of each pipeline rank.
  DeviceMesh mesh;
  // Each partitions the result of the one before it.
  std::vector<AxisSharding> partitioning;
  // Each shards the shard of the one before it.
  std::vector<ParameterSharding> parameter_sharding;
  Offload offload = Offload::kNone;
  // The pipeline rank that holds each stage. The model is split into this many stages, balanced by
  // cost.
  std::vector<int> rank_of_stage = {0};
  // Gives a pipeline rank's actions. The planner also asks for fewer micro-batches than a step has.
  // It may be empty for one stage and one micro-batch.
  std::function<Schedule(int pipeline_rank, int64_t micro_batches)> schedule;
  // The number of activation-checkpointed segments in each stage; 0 for none.
  int64_t recompute_segments = 0;
  // The type in which autocast runs matmuls, convolutions and attention.
  DType precision = DType::kFloat32;
  // The type in which the gradients of fp32 parameters are summed across ranks.
  DType reduce_dtype = DType::kFloat32;
  // Writes layer norms out in plain ops, so that they can be sharded by features.
  bool decomposes_norms = false;

  int pipeline_ranks() const;
  int ranks() const { return pipeline_ranks() * mesh.size(); }
  int64_t micro_batches() const;
  int64_t first_pipeline_group() const { return std::ssize(mesh.axes()); }
};

}  // namespace shakedown
