// Interprets a fused loop. Each node runs over a tile of one row while that is in the first-level
// cache, so the cost of interpreting is spread over hundreds of elements.

#include <algorithm>
#include <array>

#include "graph/half_float.h"
#include "ops/fusion/family.h"
#include "ops/fusion/loop.h"
#include "ops/random/stream.h"
#include "runtime/cpu/half_conversions.h"
#include "runtime/cpu/random_fill.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/fusion/loop_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

using Kind = LoopNode::Kind;

// The widest vector. A node that is the same all along a row fills one.
constexpr int64_t kCell = 16;
// The tiles of a loop that sums no row are on the stack, as it may run inside a GEMM.
constexpr int64_t kStackFloats = 6144;
constexpr int64_t kLongestTile = 1024;

// A node's values in the current tile. A mask of 0 repeats the first vector.
struct Operand {
  const float* data;
  int64_t mask;

  template <typename Lanes>
  HWY_INLINE Vec Load(Lanes at) const {
    at.at &= mask;
    return at.Load(data);
  }
};

HWY_INLINE Vec OneIf(hn::Mask<Floats> holds) { return hn::IfThenElseZero(holds, Splat(1)); }

void RunFunction(Kind kind, Operand a, Operand b, Operand c, float* out, int64_t count) {
  const auto unary = [&](auto function) SIMD_LAMBDA {
    ForVectors(count, [=](auto at) SIMD_LAMBDA { at.Store(function(a.Load(at)), out); });
  };
  const auto binary = [&](auto function) SIMD_LAMBDA {
    ForVectors(count,
               [=](auto at) SIMD_LAMBDA { at.Store(function(a.Load(at), b.Load(at)), out); });
  };
  const auto ternary = [&](auto function) SIMD_LAMBDA {
    ForVectors(count, [=](auto at) SIMD_LAMBDA {
      at.Store(function(a.Load(at), b.Load(at), c.Load(at)), out);
    });
  };
  // clang-format off
  switch (kind) {
    case Kind::kAdd: return binary([](Vec x, Vec y) SIMD_LAMBDA { return x + y; });
    case Kind::kSubtract: return binary([](Vec x, Vec y) SIMD_LAMBDA { return x - y; });
    case Kind::kMultiply: return binary([](Vec x, Vec y) SIMD_LAMBDA { return x * y; });
    case Kind::kDivide: return binary([](Vec x, Vec y) SIMD_LAMBDA { return x / y; });
    case Kind::kMaximum: return binary([](Vec x, Vec y) SIMD_LAMBDA { return MaxOrNaN(x, y); });
    case Kind::kMinimum: return binary([](Vec x, Vec y) SIMD_LAMBDA { return MinOrNaN(x, y); });
    case Kind::kIsLess: return binary([](Vec x, Vec y) SIMD_LAMBDA { return OneIf(hn::Lt(x, y)); });
    case Kind::kIsAtMost: return binary([](Vec x, Vec y) SIMD_LAMBDA { return OneIf(hn::Le(x, y)); });
    case Kind::kIsEqual: return binary([](Vec x, Vec y) SIMD_LAMBDA { return OneIf(hn::Eq(x, y)); });
    case Kind::kCopySign: return binary([](Vec x, Vec y) SIMD_LAMBDA { return hn::CopySign(x, y); });
    case Kind::kNormalDistribution: return binary([](Vec x, Vec y) SIMD_LAMBDA { return NormalDistribution(x, y); });
    case Kind::kMulAdd: return ternary([](Vec x, Vec y, Vec z) SIMD_LAMBDA { return hn::MulAdd(x, y, z); });
    case Kind::kWhere: return ternary([](Vec x, Vec y, Vec z) SIMD_LAMBDA { return hn::IfThenElse(hn::Eq(x, Splat(0)), z, y); });
    case Kind::kAbs: return unary([](Vec x) SIMD_LAMBDA { return hn::Abs(x); });
    case Kind::kSqrt: return unary([](Vec x) SIMD_LAMBDA { return hn::Sqrt(x); });
    case Kind::kRsqrt: return unary([](Vec x) SIMD_LAMBDA { return Splat(1) / hn::Sqrt(x); });
    case Kind::kExp: return unary([](Vec x) SIMD_LAMBDA { return Exp(x); });
    case Kind::kLog: return unary([](Vec x) SIMD_LAMBDA { return Log(x); });
    case Kind::kTanh: return unary([](Vec x) SIMD_LAMBDA { return Tanh(x); });
    case Kind::kSigmoid: return unary([](Vec x) SIMD_LAMBDA { return Sigmoid(x); });
    case Kind::kNormalDensity: return unary([](Vec x) SIMD_LAMBDA { return NormalDensity(x); });
    default: return unary([](Vec x) SIMD_LAMBDA { return x; });
  }
  // clang-format on
}

void CopyOperand(Operand from, float* to, int64_t count) {
  RunFunction(Kind::kStore, from, from, from, to, count);
}

void LoadAs(DType dtype, const std::byte* tensor, int64_t first, float* to, int64_t count) {
  if (IsHalfPrecision(dtype))
    return UpcastRange(dtype, reinterpret_cast<const uint16_t*>(tensor) + first, to, count);
  if (dtype == DType::kFloat32)
    return CopyOperand({reinterpret_cast<const float*>(tensor) + first, -1}, to, count);
  const auto* const flags = reinterpret_cast<const uint8_t*>(tensor) + first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = flags[i];
}

void StoreAs(DType dtype, const float* from, std::byte* tensor, int64_t first, int64_t count) {
  if (IsHalfPrecision(dtype))
    return DowncastRange(dtype, from, reinterpret_cast<uint16_t*>(tensor) + first, count);
  if (dtype == DType::kFloat32)
    return CopyOperand({from, -1}, reinterpret_cast<float*>(tensor) + first, count);
  auto* const flags = reinterpret_cast<uint8_t*>(tensor) + first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) flags[i] = from[i] != 0 ? 1 : 0;
}

// Which tile of scratch memory each node has, with tiles reused as soon as they are dead.
struct Tiling {
  explicit Tiling(const Loop& loop) : last_use(loop.nodes.size()), tile_of(loop.nodes.size()) {
    const auto nodes = static_cast<int>(loop.nodes.size());
    for (int i = 0; i < nodes; ++i) {
      for (const int32_t operand : loop.nodes[i].operands) {
        if (operand != LoopNode::kNone) last_use[operand] = i;
      }
    }
    // Tile 0 is for conversions.
    std::vector<int> busy_until = {nodes};
    for (int i = 0; i < nodes; ++i) {
      if (loop.nodes[i].is_per_row != 0 || loop.nodes[i].writes()) continue;
      const auto free = std::ranges::find_if(busy_until, [&](int until) { return until <= i; });
      tile_of[i] = static_cast<int>(free - busy_until.begin());
      (free == busy_until.end() ? busy_until.emplace_back() : *free) = last_use[i];
    }
    tiles = std::ssize(busy_until);
    sums_rows = loop.Count(Kind::kRowSum) > 0;
    length = sums_rows ? RoundUp(loop.columns, kCell)
                       : std::min(kStackFloats / tiles / kCell * kCell, kLongestTile);
  }

  std::vector<int> last_use;
  std::vector<int> tile_of;
  int64_t tiles = 0;
  int64_t length = 0;
  bool sums_rows = false;
};

// Columns are summed over groups of rows, and then over the groups. The groups depend on the shape
// alone, so the result is the same for any number of threads.
int64_t GroupsOf(const Loop& loop) {
  return std::clamp<int64_t>(loop.rows() / 32, std::min<int64_t>(loop.rows(), 2), 128);
}

int64_t SumFloats(const Loop& loop) {
  return RoundUp(loop.Count(Kind::kColumnSum) * GroupsOf(loop) * loop.columns, kCell);
}

int64_t WorkspaceBytes(const OpView& op) {
  const Loop loop = Loop::Of(op);
  const Tiling tiling(loop);
  const int64_t scratch = tiling.sums_rows ? ThreadCount() * tiling.tiles * tiling.length : 0;
  return (SumFloats(loop) + scratch) * int64_t{sizeof(float)};
}

class BoundLoop {
 public:
  explicit BoundLoop(const Binding& op)
      : loop_(Loop::Of(op)),
        tiling_(loop_),
        sums_(op.Workspace()),
        tensors_(loop_.nodes.size()),
        is_in_memory_(loop_.nodes.size()) {
    if (op.def().random) stream_.emplace(op);
    const auto nodes = static_cast<int>(loop_.nodes.size());
    for (int i = 0; i < nodes; ++i) {
      const LoopNode& node = loop_.nodes[i];
      if (node.tensor == LoopNode::kNone) continue;
      const auto [slot, position] = SlotOf(op, node);
      tensors_[i] = op.Data<std::byte>(slot, position);
      if (node.kind != Kind::kColumnSum && node.map.size != loop_.size &&
          (node.writes() || node.map.size != 1))
        spans_rows_ = false;
      const bool is_plain = node.dtype == DType::kFloat32 && node.is_per_row == 0;
      // A load that a store reads must be copied, as an earlier store may overwrite it.
      if (node.kind == Kind::kLoad)
        is_in_memory_[i] = is_plain && !loop_.nodes[tiling_.last_use[i]].writes();
      if (node.kind == Kind::kStore && is_plain) TryInPlace(i);
    }
    for (int i = 0; i < nodes; ++i) {
      const Kind kind = loop_.nodes[i].kind;
      if (kind != Kind::kConstant && !(kind == Kind::kStore && is_in_memory_[i]))
        steps_.push_back(i);
    }
  }

  const Loop& loop() const { return loop_; }

  // Runs the elements [begin, end), which are whole rows if it sums rows.
  void Run(int64_t begin, int64_t end, float* sums) const {
    HWY_ALIGN float stack[kStackFloats];  // NOLINT(*-avoid-c-arrays)
    Tile tile;
    tile.sums = sums;
    tile.scratch = tiling_.sums_rows
                       ? sums_ + SumFloats(loop_) + ThreadIndex() * tiling_.tiles * tiling_.length
                       : stack;
    for (size_t i = 0; i < loop_.nodes.size(); ++i) {
      const LoopNode& node = loop_.nodes[i];
      if (node.is_per_row != 0) tile.operands[i] = {tile.cells[i].data(), 0};
      if (node.kind == Kind::kConstant) tile.cells[i].fill(node.constant);
    }
    tile.column = begin % loop_.columns;
    for (tile.first = begin; tile.first < end; tile.first += tile.count) {
      tile.count = std::min(
          {tiling_.length, end - tile.first, spans_rows_ ? end : loop_.columns - tile.column});
      tile.next_sum = 0;
      for (const int step : steps_) RunNode(step, tile);
      tile.column += tile.count;
      if (tile.column >= loop_.columns) tile.column %= loop_.columns;
    }
  }

  void RunWithSums() const {
    const int64_t columns = loop_.columns;
    const int64_t each = loop_.Count(Kind::kColumnSum) * columns;
    const int64_t groups = each > 0 ? GroupsOf(loop_) : loop_.rows();
    const int64_t cost = std::ssize(steps_) * (loop_.size / groups);
    ParallelFor(groups, GrainFor(cost), [&](int64_t begin, int64_t end) {
      if (each == 0) return Run(begin * columns, end * columns, nullptr);
      for (int64_t group = begin; group < end; ++group) {
        std::fill_n(sums_ + group * each, each, 0.0F);
        Run(loop_.rows() * group / groups * columns, loop_.rows() * (group + 1) / groups * columns,
            sums_ + group * each);
      }
    });
    if (each > 0) AddUpGroups(groups, each);
  }

 private:
  struct Tile {
    int64_t first;
    int64_t column;
    int64_t count;
    float* scratch;
    float* sums;
    int64_t next_sum;
    std::array<Operand, kMostLoopNodes> operands;
    std::array<std::array<float, kCell>, kMostLoopNodes> cells;
  };

  // Has the stored node computed in its output, unless a load of those bytes is still to be used.
  void TryInPlace(int store) {
    const int source = loop_.nodes[store].operands[0];
    if (tensors_[source] != nullptr || loop_.nodes[source].is_per_row != 0) return;
    for (int i = 0; i < store; ++i) {
      if (tensors_[i] == tensors_[store] && tiling_.last_use[i] > source) return;
    }
    tensors_[source] = tensors_[store];
    is_in_memory_[source] = is_in_memory_[store] = true;
  }

  int64_t OffsetOf(const IndexMap& map, const Tile& tile) const {
    if (map.repeats > 1) return tile.first / map.repeats % map.size;
    return map.size == loop_.size      ? tile.first
           : map.size == loop_.columns ? tile.column
                                       : tile.first % map.size;
  }

  void RunNode(int index, Tile& tile) const {
    const LoopNode& node = loop_.nodes[index];
    const auto operand = [&](int i) { return tile.operands[std::max(node.operands[i], 0)]; };
    if (node.writes()) return Write(node, tensors_[index], operand(0), tile);
    const bool per_row = node.is_per_row != 0;
    const int64_t count = per_row ? kCell : tile.count;
    const int64_t offset = node.kind == Kind::kLoad ? OffsetOf(node.map, tile) : tile.first;
    float* const out = per_row ? tile.cells[index].data()
                       : is_in_memory_[index]
                           ? reinterpret_cast<float*>(tensors_[index]) + offset
                           : tile.scratch + tiling_.tile_of[index] * tiling_.length;
    tile.operands[index] = {out, per_row ? 0 : -1};
    if (node.kind >= Kind::kAdd) {
      RunFunction(node.kind, operand(0), operand(1), operand(2), out, count);
    } else if (node.kind == Kind::kLoad) {
      if (!is_in_memory_[index])
        LoadAs(node.dtype, tensors_[index], offset, out, per_row ? 1 : count);
      if (per_row) std::fill_n(out + 1, kCell - 1, out[0]);
    } else if (node.kind == Kind::kDraw) {
      FillUniform(stream_->Key(), stream_->Global(0) + tile.first, 0, 1,
                  {out, static_cast<size_t>(count)});
    } else if (node.kind == Kind::kRowSum) {
      const double sum =
          SumVectors(tile.count, [x = operand(0)](auto at) SIMD_LAMBDA { return x.Load(at); });
      std::fill_n(out, kCell, static_cast<float>(sum));
    } else {
      const DType dtype = node.kind == Kind::kRoundToFloat16 ? DType::kFloat16 : DType::kBFloat16;
      auto* const halves = reinterpret_cast<uint16_t*>(tile.scratch);
      DowncastRange(dtype, operand(0).data, halves, count);
      UpcastRange(dtype, halves, out, count);
    }
  }

  void Write(const LoopNode& node, std::byte* tensor, Operand from, Tile& tile) const {
    if (node.kind == Kind::kColumnSum) {
      float* const sums = tile.sums + tile.next_sum++ * loop_.columns;
      for (int64_t done = 0, column = tile.column; done < tile.count; column = 0) {
        const int64_t count = std::min(tile.count - done, loop_.columns - column);
        const Operand part{from.data + (done & from.mask), from.mask};
        ForVectors(count, [part, to = sums + column](auto at)
                              SIMD_LAMBDA { at.Store(at.Load(to) + part.Load(at), to); });
        done += count;
      }
      return;
    }
    if (node.is_per_row != 0) {
      if (tile.column == 0) StoreAs(node.dtype, from.data, tensor, OffsetOf(node.map, tile), 1);
      return;
    }
    if (from.mask == 0) CopyOperand(from, tile.scratch, tile.count);
    StoreAs(node.dtype, from.mask == 0 ? tile.scratch : from.data, tensor, tile.first, tile.count);
  }

  void AddUpGroups(int64_t groups, int64_t each) const {
    float* const sums = sums_;
    ParallelVectors(each, groups, [=](auto at) SIMD_LAMBDA {
      Vec total = at.Load(sums);
      for (int64_t group = 1; group < groups; ++group) total = total + at.Load(sums + group * each);
      at.Store(total, sums);
    });
    const float* totals = sums;
    for (const int step : steps_) {
      if (loop_.nodes[step].kind != Kind::kColumnSum) continue;
      StoreAs(loop_.nodes[step].dtype, totals, tensors_[step], 0, loop_.columns);
      totals += loop_.columns;
    }
  }

  Loop loop_;
  Tiling tiling_;
  // Whether a tile may go on into the next row, as it can where nothing is broadcast.
  bool spans_rows_ = !tiling_.sums_rows;
  float* sums_;
  std::optional<RandomStream> stream_;
  // By node: its tensor, and whether its values are read or computed there without a copy.
  std::vector<std::byte*> tensors_;
  std::vector<char> is_in_memory_;
  // The nodes that have work to do in each tile.
  std::vector<int> steps_;
};

Launch BindLoop(const Binding& op) {
  const auto bound = std::make_shared<const BoundLoop>(op);
  const Loop& loop = bound->loop();
  if (loop.Reduces()) return [bound] { bound->RunWithSums(); };
  return Pointwise{loop.size, std::ssize(loop.nodes) / 2,
                   [bound](int64_t begin, int64_t end) { bound->Run(begin, end, nullptr); }};
}

void AddKernels(KernelRegistry& kernels) { kernels.Add("fusion", {BindLoop, {}, WorkspaceBytes}); }

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {
HWY_EXPORT(AddKernels);
void AddLoopCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }
}  // namespace shakedown
#endif
