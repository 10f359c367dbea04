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
  // The dimension is first split into this many blocks, and each of those is sharded. That is what
  // flattening [batch, sequence] leaves of a sharded sequence, as in DTensor's _StridedShard.
  int64_t outer = 1;

  static Placement Shard(int dimension, int64_t outer = 1) {
    return {Kind::kShard, dimension, outer};
  }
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
  // Sequence parallelism, for micro-batches of this many samples: a row-parallel layer's result is
  // reduce-scattered along the tokens, and their all-gathers are repeated in the backward pass.
  std::optional<int64_t> sequence_parallel_samples;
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
    // Context parallelism: each rank has a shard of the sequence, and all weights are replicated.
    kContext,
    // Expert parallelism: each rank has some of the experts. The axis regroups ranks whose tokens
    // differ already, so it shards no activation.
    kExperts,
  };

  Kind kind = Kind::kData;
  // Placements of inputs, parameters or intermediate values, by name. The rest are propagated.
  std::map<std::string, Placement, std::less<>> annotations;
  // Only for kTensor.
  std::optional<WeightSharding> weights;

  // Of 2 * size pieces, rank r holds r and 2 * size - 1 - r, which balances causal attention.
  bool mirrored = false;
  // Only for kExperts: the process groups that it regroups, and those that take their place for the
  // sum of an expert's gradient.
  Ints regrouped_groups;
  Ints replica_groups;

  bool shards_batch() const { return kind == Kind::kData || kind == Kind::kMicroBatch; }
  bool shards_weights() const { return kind == Kind::kTensor || kind == Kind::kExperts; }
  // A sharded dimension must divide into this many, unless it is padded.
  int64_t pieces() const { return mirrored ? 2 * size : size; }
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
  // Gradients accumulate unsharded, and are reduce-scattered once (ZeRO 1). Only for the last axes.
  bool scatters_after_accumulation = false;
  // The parameters of experts that are spread over ranks have axes of their own.
  bool of_dense = true;
  bool of_experts = true;
};

// What is kept in host memory: nothing, the optimizer's state, or the parameters too.
enum class Offload { kNone, kOptimizer, kAll };

// How context-parallel attention gets the other ranks' keys and values.
enum class ContextMode { kAllGather, kRing, kUlysses };

// Which activations the backward pass computes again.
struct Recomputation {
  enum class Kind {
    kNone,
    // All but those that enter the segments of a stage, of which there are at most `segments`.
    kSegments,
    // Those that cheap ops give from what is kept anyway.
    kSelective,
    // The least that lets each rank fit in its memory.
    kAuto,
  };
  Kind kind = Kind::kNone;
  int64_t segments = 0;

  bool operator==(const Recomputation&) const = default;
};

struct ParallelPlan {
  // The mesh of each pipeline rank.
  DeviceMesh mesh;
  // Other layouts of its ranks: for the experts, and with the axes `joined_groups` flattened into
  // one, which is `joint_group`, so that one all-reduce sums a gradient over them.
  std::optional<DeviceMesh> expert_mesh;
  std::optional<DeviceMesh> joint_mesh;
  Ints joined_groups;
  int64_t joint_group = 0;
  // Each partitions the result of the one before it.
  std::vector<AxisSharding> partitioning;
  // Each shards the shard of the one before it.
  std::vector<ParameterSharding> parameter_sharding;
  Offload offload = Offload::kNone;
  // The pipeline rank that holds each stage. The model is split into this many stages, balanced by
  // cost.
  std::vector<int> rank_of_stage = {0};
  // The forward program's ops have their stages already, and each stage is one block.
  bool has_given_stages = false;
  // Gives each pipeline rank's actions. The planner also asks for fewer micro-batches than a step
  // has, in whole rounds. It may be empty for one stage and one micro-batch.
  std::function<std::vector<Schedule>(int64_t micro_batches)> schedules;
  // How many micro-batches go through one of a rank's stages before the first goes on to its next.
  int64_t micro_batches_per_round = 1;

  Recomputation recomputation;
  ContextMode context_mode = ContextMode::kAllGather;
  // The size of the experts' dispatch buffers over that of a balanced load; 0 for the worst case.
  double expert_capacity = 0;
  // The type in which autocast runs matmuls, convolutions and attention.
  DType precision = DType::kFloat32;
  // The type in which the gradients of fp32 parameters are summed across ranks.
  DType reduce_dtype = DType::kFloat32;
  // Writes layer norms out in plain ops, so that they can be sharded by features.
  bool decomposes_norms = false;
  // Whether the program is verified after each pass. One that will never run need not be.
  bool verifies = true;

  int pipeline_ranks() const;
  int ranks() const { return pipeline_ranks() * mesh.size(); }
  int64_t micro_batches() const;
  // The partitioning's first axis of this kind, or null.
  const AxisSharding* AxisOf(AxisSharding::Kind kind) const;
  int64_t first_pipeline_group() const { return std::ssize(mesh.axes()); }
};

}  // namespace shakedown
