#include "ops/common/cuda/indices.cuh"
#include "ops/matmul/expert_matmul.h"
#include "ops/matmul/family.h"

namespace shakedown::cuda {
namespace {

// A block fills the part of the buffer for one rank, and each of its threads takes a run of the
// rows, so the rows keep their order.
struct RouteTokens {
  RoutingShape shape;
  Indices experts;
  int32_t *slots, *rows, *tokens, *local_experts;
  FaultSite overflow;

  // A row whose expert is out of range has been reported, and goes to the first expert.
  __device__ int64_t ExpertOf(int64_t row) const {
    const int64_t expert = experts[row];
    return expert == Indices::kSkipped ? 0 : expert;
  }

  __device__ void operator()() const {
    __shared__ int32_t counts[kThreads];
    const auto rank = static_cast<int64_t>(blockIdx.x);
    const int64_t begin = shape.rows * threadIdx.x / kThreads;
    const int64_t end = shape.rows * (threadIdx.x + 1) / kThreads;
    int32_t own = 0;
    for (int64_t row = begin; row < end; ++row)
      own += ExpertOf(row) / shape.experts_per_rank == rank ? 1 : 0;
    counts[threadIdx.x] = own;
    __syncthreads();

    int64_t place = 0;
    int64_t total = 0;
    for (unsigned thread = 0; thread < kThreads; ++thread) {
      place += thread < threadIdx.x ? counts[thread] : 0;
      total += counts[thread];
    }
    if (threadIdx.x == 0 && total > shape.capacity) Report(overflow, rank, total);
    const int64_t first = rank * shape.capacity;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t expert = ExpertOf(row);
      if (expert / shape.experts_per_rank != rank) continue;
      const bool fits = place < shape.capacity;
      const int64_t slot = first + (fits ? place++ : 0);
      slots[row] = static_cast<int32_t>(slot);
      if (!fits) continue;
      rows[slot] = static_cast<int32_t>(row);
      tokens[slot] = static_cast<int32_t>(row / shape.choices);
      local_experts[slot] = static_cast<int32_t>(expert % shape.experts_per_rank);
    }
    for (int64_t slot = first + total + threadIdx.x; slot < first + shape.capacity;
         slot += kThreads) {
      rows[slot] = 0;
      tokens[slot] = 0;
      local_experts[slot] = kNoExpert;
    }
  }
};

Launch BindRouteTokens(const Binding& op) {
  const RoutingShape shape = RoutingShape::Of(op);
  Gpu& gpu = Gpu::Of(op);
  const RouteTokens route{shape,
                          Indices(op, "Experts", op.Int("experts"), Indices::kSkipped, false),
                          op.Data<int32_t>("Slots"),
                          op.Data<int32_t>("Rows"),
                          op.Data<int32_t>("Tokens"),
                          op.Data<int32_t>("LocalExperts"),
                          gpu.AddFaultSite(op, [shape](const Fault& fault) {
                            return shape.Overflow(fault.element, fault.value);
                          })};
  return BindBlocks(gpu, route, shape.ranks);
}

}  // namespace

void AddRouteTokens(KernelRegistry& kernels) { kernels.Add("route_tokens", {BindRouteTokens}); }

}  // namespace shakedown::cuda
