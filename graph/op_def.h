// Defines what the IR knows about an op apart from its kernels: its slots, attributes, type
// inference, gradient rule, sharding rule, cost and traits. Programs point to the definitions in an
// OpRegistry, so the registry must outlive them.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/attribute.h"
#include "graph/traits.h"

namespace shakedown {

class GradientBuilder;
class Inference;
class OpView;

// A named input or output of an op.
struct Slot {
  std::string name;
  bool optional = false;
  bool variadic = false;
  // Only the tensor's type matters, so it keeps no memory alive.
  bool shape_only = false;
  // The tensor overrides this attribute. It must be known before step 0, and is folded into it.
  std::string attribute;
  // The tensor holds indices, which must be below this. Synthetic data respects it.
  std::function<int64_t(const OpView&)> index_limit;
  // The range for a synthetic weight, where not any value will do (a variance).
  std::optional<std::pair<double, double>> typical;
  // The tensor stays fp32 when the op's other tensors are half precision.
  bool fp32 = false;

  Slot(const char* slot_name) : name(slot_name) {}             // NOLINT(*-explicit-*)
  Slot(std::string slot_name) : name(std::move(slot_name)) {}  // NOLINT(*-explicit-*)

  Slot Optional() const;
  Slot Variadic() const;
  Slot ShapeOnly() const;
  Slot Fp32() const;
  Slot Overrides(std::string attribute_name) const;
  Slot IndexesUpTo(std::function<int64_t(const OpView&)> limit) const;
  Slot Typically(double low, double high) const;
};

// What mixed precision may do with an op.
enum class Precision {
  kFollow,  // runs in the precision of its inputs
  kLow,     // a matmul, which gains from half precision
  kFull,    // needs fp32
};

// An einsum-style rule that gives each dimension of an op's tensors a label, as in "mk", "kn" ->
// "mn". Sharding the inputs along a label shards the outputs that have it, and leaves a partial sum
// in the listed outputs that do not. A '.' dimension, and every dimension of an unlisted slot,
// cannot be sharded.
struct ShardingRule {
  std::map<std::string, std::string, std::less<>> of_slot;
  // Partial results combine by their mean instead of their sum.
  bool averages = false;
  // op(a + b) = op(a) + op(b) over all inputs together, so partial sums pass through.
  bool linear = false;
  // The op computes statistics over the batch dimension. Each data-parallel replica and each
  // micro-batch computes its own.
  bool mixes_samples = false;
};

struct Cost {
  double flops = 0;
  // Read and written, each tensor once.
  double bytes = 0;
};

// "abc" for rank 3.
std::string Letters(int rank);

// The output may be given the input's bytes when nothing reads the input afterwards. An output
// slot with several tensors goes by position.
struct Overwrite {
  std::string output;
  std::string input;
};

struct OpDef {
  std::string name;
  std::vector<std::string> older_names;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  // Every attribute that the op reads, with its default.
  Attributes defaults;
  // Paddle attributes that would change the arithmetic, each with the only value supported.
  Attributes fixed;
  // Checks the inputs and attributes, and gives the type of each output.
  std::function<void(Inference&)> infer;
  // Writes the gradient as ops. Empty where there is none.
  std::function<void(GradientBuilder&)> gradient;
  // Empty where no dimension can be sharded.
  std::function<ShardingRule(const OpView&)> sharding;
  // Empty means one FLOP for each element of the largest tensor.
  std::function<double(const OpView&)> flops;
  Precision precision = Precision::kFollow;
  // The attribute that spells out the first output's shape; a partitioner rewrites it.
  std::string shape_attribute;
  std::vector<Overwrite> overwrites;
  // The first output is the first input's bytes, so the op needs no kernel.
  bool view = false;
  // Zeros that pad a labelled dimension of its inputs come out as zeros, and change no other
  // result.
  bool keeps_zeros = false;
  // The op draws random numbers. The registry adds the attribute `random_id`, and those that locate
  // this rank's shard in the global tensor. The shard's offset is the sum over i of
  // `split_steps[i]` times the rank's position in the process group `split_rings[i]`, where group
  // -1 counts as position 1. Where that shard is sharded further by `strided_shards` (see
  // ops/random/stream.h), its shape is `unstrided_shape`.
  bool random = false;
  // The slot whose elements the draws are numbered by.
  std::string drawn_like = "Out";
  Traits traits;
  // Corrects the nominal cost to what the kernels really do, such as skipping masked blocks.
  std::function<Cost(const OpView&, Cost nominal)> executed_cost;
};

// The position of the slot with this name, or -1.
int FindSlot(const std::vector<Slot>& slots, std::string_view name);

class OpRegistry {
 public:
  void Add(OpDef def);
  // Drops an op on import, because the trial does its work by other means.
  void Ignore(std::string name) { ignored_.push_back(std::move(name)); }

  // By its name or an older one; null if there is none.
  const OpDef* Find(std::string_view name) const;
  const OpDef& Get(std::string_view name) const;
  bool Ignores(std::string_view name) const;
  const std::map<std::string, OpDef, std::less<>>& all() const { return defs_; }

 private:
  std::map<std::string, OpDef, std::less<>> defs_;
  std::map<std::string, std::string, std::less<>> current_names_;
  std::vector<std::string> ignored_;
};

}  // namespace shakedown
