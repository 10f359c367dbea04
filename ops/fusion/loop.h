// Defines a fused loop: the work of elementwise ops and of sums along rows or columns, as one list
// of scalar operations on a [rows, columns] iteration space. All arithmetic is fp32. The CPU
// interprets a loop a tile at a time, and a GPU compiles it to one kernel.

#pragma once

#include <array>
#include <vector>

#include "graph/op_view.h"

namespace shakedown {

// Element i of the iteration space is at (i / repeats) % size of a tensor, which covers every
// broadcast that keeps one run of dimensions.
struct IndexMap {
  int64_t repeats = 1;
  int64_t size = 1;

  // A row's length must divide this, so that a row is either contiguous or one number.
  int64_t period() const { return repeats == 1 ? size : repeats; }
  bool operator==(const IndexMap&) const = default;
};

struct LoopNode {
  enum class Kind : int32_t {
    kLoad,
    kConstant,
    kDraw,  // uniform in [0, 1), as the dropout op draws it
    kStore,
    kRowSum,
    kColumnSum,  // stores the sum over all rows
    kRoundToBFloat16,
    kRoundToFloat16,
    // Those from here on are plain functions, which kLoopFunctions names.
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kMulAdd,
    kMaximum,
    kMinimum,
    // A comparison gives 1 or 0.
    kIsLess,
    kIsAtMost,
    kIsEqual,
    kWhere,
    kAbs,
    kCopySign,
    kSqrt,
    kRsqrt,
    kExp,
    kLog,
    kTanh,
    kSigmoid,
    kNormalDensity,
    kNormalDistribution,
  };
  static constexpr int32_t kNone = -1;

  Kind kind = Kind::kConstant;
  // Earlier nodes.
  std::array<int32_t, 3> operands = {kNone, kNone, kNone};
  // What it loads or stores: a value id while loops are being merged, and in a `fusion` op a
  // position among the op's inputs or outputs.
  int32_t tensor = kNone;
  float constant = 0;
  // The tensor's type, and whether the node is the same all along a row. Only a `fusion` op has
  // both.
  DType dtype = DType::kFloat32;
  int32_t is_per_row = 0;
  IndexMap map;

  bool writes() const { return kind == Kind::kStore || kind == Kind::kColumnSum; }
  bool operator==(const LoopNode&) const = default;
};

inline constexpr std::array kLoopFunctions = {
    "Add",    "Subtract", "Multiply", "Divide", "MulAdd",  "Maximum",       "Minimum",
    "IsLess", "IsAtMost", "IsEqual",  "Where",  "Abs",     "CopySign",      "Sqrt",
    "Rsqrt",  "Exp",      "Log",      "Tanh",   "Sigmoid", "NormalDensity", "NormalDistribution"};

constexpr int kMostLoopNodes = 128;
// The longest row that a loop sums. A GPU keeps the row in one block's registers.
constexpr int64_t kLongestSummedRow = 32768;

struct Loop {
  int64_t size = 0;
  // While loops are being merged, 0 means that any length of row will do.
  int64_t columns = 0;
  std::vector<LoopNode> nodes;

  // The loop of a `fusion` op.
  static Loop Of(const OpView& op);

  int64_t rows() const { return size / columns; }
  int Count(LoopNode::Kind kind) const;
  bool Reduces() const {
    return Count(LoopNode::Kind::kRowSum) + Count(LoopNode::Kind::kColumnSum) > 0;
  }
  // Appends the node unless an equal one is there, and returns its position.
  int32_t Add(const LoopNode& node);
};

// The op that runs a loop. It is made when a trial is loaded and is never stored, so it is in no
// registry. Its inputs are `Donated` and then `X`; each of the first may lend its bytes to the
// output at its position. `Shapes` are the values that are no longer computed, but whose shapes
// other ops still ask for. A loop that draws has the random attributes of its dropout op.
const OpDef& FusionDef(bool draws);

// The attributes of a `fusion` op. `types` are those of `Out` and then of `Shapes`.
Attributes FusionAttributes(const Loop& loop, const std::vector<TensorType>& types, int64_t stored,
                            Strings members);

// The slot and the position in it of the tensor that a node of the op loads or stores.
std::pair<const char*, int> SlotOf(const OpView& op, const LoopNode& node);

}  // namespace shakedown
