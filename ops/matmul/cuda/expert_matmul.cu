// One kernel sorts the rows by expert, and a second is the grouped GEMM. Its grid covers the most
// tiles that any routing can need, so the host never reads the experts' loads.
#include "ops/common/cuda/indices.cuh"
#include "ops/common/cuda/tiles.cuh"
#include "ops/matmul/cuda/tensor_core_tile.cuh"
#include "ops/matmul/expert_matmul.h"
#include "ops/matmul/family.h"

namespace shakedown::cuda {
namespace {

// A block takes one expert, and each of its threads a run of the rows, so the sort is stable.
struct SortByExpert {
  Indices ids;
  int64_t rows;
  int32_t* order;
  int32_t* starts;

  __device__ void operator()() const {
    __shared__ int32_t earlier_counts[kThreads];
    __shared__ int32_t own_counts[kThreads];
    const auto expert = static_cast<int64_t>(blockIdx.x);
    const int64_t begin = rows * threadIdx.x / kThreads;
    const int64_t end = rows * (threadIdx.x + 1) / kThreads;
    int32_t earlier = 0;
    int32_t own = 0;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t id = ids[row];
      earlier += id != Indices::kSkipped && id < expert ? 1 : 0;
      own += id == expert ? 1 : 0;
    }
    earlier_counts[threadIdx.x] = earlier;
    own_counts[threadIdx.x] = own;
    __syncthreads();
    if (own == 0 && threadIdx.x > 0) return;
    int32_t place = 0;
    for (unsigned thread = 0; thread < kThreads; ++thread)
      place += earlier_counts[thread] + (thread < threadIdx.x ? own_counts[thread] : 0);
    if (threadIdx.x == 0) starts[expert] = place;
    for (int64_t row = begin; row < end; ++row) {
      if (ids[row] == expert) order[place++] = static_cast<int32_t>(row);
    }
  }
};

template <bool kSumsRows>
__device__ Patch GatherPatch(const GatheredRows<const float>& matrix, int64_t first, int64_t k) {
  Patch patch;
  Patch::Each([&](int i, int j) {
    const int64_t row = (kSumsRows ? k : first) + Patch::Row(i);
    const int64_t column = (kSumsRows ? first : k) + Patch::Column(j);
    if (row < matrix.count && column < matrix.columns) patch.at[i][j] = matrix.Row(row)[column];
  });
  return patch;
}

template <typename T>
constexpr int kExpertTile = std::is_same_v<T, float> ? kTile : kTensorTile;

// See TensorCoreTile::Multiply.
template <bool kLeftSumsRows, bool kRightSumsRows, typename T>
__device__ void MultiplyGathered(const GatheredRows<const T>& a, const GatheredRows<const T>& b,
                                 const GatheredRows<T>& out, int64_t row, int64_t column) {
  if constexpr (std::is_same_v<T, float>) {
    __shared__ TilePair tiles;
    Patch sums;
    const int64_t depth = kLeftSumsRows ? a.count : a.columns;
    for (int64_t k = 0; k < depth; k += kTile) {
      const Patch left = GatherPatch<kLeftSumsRows>(a, row, k);
      const Patch right = GatherPatch<kRightSumsRows>(b, column, k);
      tiles.MultiplyAdd(sums, Patches<!kLeftSumsRows>{left}, Patches<!kRightSumsRows>{right},
                        depth - k);
    }
    Patch::Each([&](int i, int j) {
      if (row + Patch::Row(i) < out.count && column + Patch::Column(j) < out.columns)
        out.Row(row + Patch::Row(i))[column + Patch::Column(j)] = sums.at[i][j];
    });
  } else {
    __shared__ TensorCoreTile<T, kLeftSumsRows, kRightSumsRows> tile;
    tile.Multiply(a, b, out, row, column);
  }
}

template <typename T>
struct SortedRows {
  ExpertShape shape;
  const int32_t* order;
  const int32_t* starts;
  const T* x;

  // One expert's rows of a tensor that is shaped like Out, or of X.
  template <typename Element>
  __device__ GatheredRows<Element> Of(int64_t expert, Element* data) const {
    return {data, starts[expert + 1] - starts[expert], shape.outputs, order + starts[expert]};
  }
  __device__ GatheredRows<const T> InputsOf(int64_t expert) const {
    return {x, starts[expert + 1] - starts[expert], shape.inputs, order + starts[expert],
            static_cast<int32_t>(shape.sharing)};
  }
  template <typename Element>
  constexpr GatheredRows<Element> WeightOf(int64_t expert, Element* data) const {
    return {data + expert * shape.inputs * shape.outputs,
            shape.transposed ? shape.outputs : shape.inputs,
            shape.transposed ? shape.inputs : shape.outputs};
  }
};

template <typename T, bool kTransposed>
struct ExpertForward : SortedRows<T> {
  const T* weights;
  T* out;

  __device__ void operator()() const {
    const int64_t across = CeilDiv(this->shape.outputs, kExpertTile<T>);
    int64_t tile = blockIdx.x / across;
    int64_t expert = 0;
    for (; expert < this->shape.experts; ++expert) {
      const int64_t tiles =
          CeilDiv(this->starts[expert + 1] - this->starts[expert], kExpertTile<T>);
      if (tile < tiles) break;
      tile -= tiles;
    }
    if (expert == this->shape.experts) return;
    MultiplyGathered<false, !kTransposed>(this->InputsOf(expert), this->WeightOf(expert, weights),
                                          this->Of(expert, out), tile * kExpertTile<T>,
                                          blockIdx.x % across * kExpertTile<T>);
  }
};

template <typename T>
struct ExpertWeightGradient : SortedRows<T> {
  const T* upstream;
  T* gradients;

  __device__ void operator()() const {
    const int64_t tiles = gridDim.x / this->shape.experts;
    const int64_t expert = blockIdx.x / tiles;
    const GatheredRows<T> out = this->WeightOf(expert, gradients);
    const int64_t across = CeilDiv(out.columns, kExpertTile<T>);
    const GatheredRows<const T> inputs = this->InputsOf(expert);
    const GatheredRows<const T> dy = this->Of(expert, upstream);
    const GatheredRows<const T> left =
        this->shape.transposed ? GatheredRows(dy) : GatheredRows(inputs);
    const GatheredRows<const T> right =
        this->shape.transposed ? GatheredRows(inputs) : GatheredRows(dy);
    MultiplyGathered<true, true>(left, right, out, blockIdx.x % tiles / across * kExpertTile<T>,
                                 blockIdx.x % across * kExpertTile<T>);
  }
};

template <typename T>
Launch BindGroupedGemm(const Binding& op, const SortedRows<T>& rows) {
  const ExpertShape& shape = rows.shape;
  const int64_t across = CeilDiv(shape.outputs, kExpertTile<T>);
  if (op.Has("W@GRAD")) {
    return BindBlocks(Gpu::Of(op),
                      ExpertWeightGradient<T>{rows, op.Data<T>("Out@GRAD"), op.Data<T>("W@GRAD")},
                      shape.experts * CeilDiv(shape.inputs, kExpertTile<T>) * across);
  }
  // Each expert may end in a tile that is not full.
  const int64_t blocks =
      (shape.rows / kExpertTile<T> + std::min(shape.experts, shape.rows)) * across;
  const auto bind = [&](auto transposed) {
    using Body = ExpertForward<T, decltype(transposed)::value>;
    return BindBlocks(Gpu::Of(op), Body{rows, op.Data<T>("W"), op.Data<T>("Out")}, blocks);
  };
  return shape.transposed ? bind(std::true_type()) : bind(std::false_type());
}

Launch BindExperts(const Binding& op) {
  const ExpertShape shape = ExpertShape::Of(op);
  auto* const order = op.Workspace<int32_t>();
  int32_t* const starts = order + shape.rows;
  const SortByExpert sort{Indices(op, "Experts", shape.experts, kNoExpert, shape.has_empty_rows),
                          shape.rows, order, starts};
  const Launch multiply = VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    return BindGroupedGemm<T>(op, {shape, order, starts, op.Data<T>("X")});
  });
  // The extra block finds where the last expert's rows end.
  Launch launch = InSequence({BindBlocks(Gpu::Of(op), sort, shape.experts + 1), multiply});
  if (!shape.has_empty_rows || !op.Has("Out")) return launch;
  return InSequence(
      {op.device().BindZero(op.Data<std::byte>("Out"), op.Type("Out").bytes()), launch});
}

}  // namespace

void AddExpertMatmul(KernelRegistry& kernels) {
  for (const char* name : {"expert_matmul", "expert_matmul_grad"}) {
    kernels.Add(name, {BindExperts, NoFloat64,
                       [](const OpView& op) { return ExpertShape::Of(op).SortBytes(); }});
  }
}

}  // namespace shakedown::cuda
