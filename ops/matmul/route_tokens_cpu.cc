#include <algorithm>

#include "ops/common/reference_kernel.h"
#include "ops/matmul/expert_matmul.h"
#include "ops/matmul/family.h"

namespace shakedown {
namespace {

template <typename Index>
Launch BindRouting(const Binding& op) {
  return [shape = RoutingShape::Of(op), name = op.NameOf("Experts"),
          experts = op.Data<Index>("Experts"), slots = op.Data<int32_t>("Slots"),
          rows = op.Data<int32_t>("Rows"), tokens = op.Data<int32_t>("Tokens"),
          local_experts = op.Data<int32_t>("LocalExperts"), counts = op.Workspace<int32_t>()] {
    std::fill_n(counts, shape.ranks, 0);
    std::fill_n(rows, shape.ranks * shape.capacity, 0);
    std::fill_n(tokens, shape.ranks * shape.capacity, 0);
    std::fill_n(local_experts, shape.ranks * shape.capacity, kNoExpert);
    for (int32_t row = 0; row < shape.rows; ++row) {
      const int64_t expert = experts[row];
      if (expert < 0 || expert >= shape.ranks * shape.experts_per_rank)
        throw IndexError(name, row, expert);
      const int64_t rank = expert / shape.experts_per_rank;
      const int64_t place = counts[rank]++;
      if (place >= shape.capacity) continue;
      const int32_t slot = slots[row] = static_cast<int32_t>(rank * shape.capacity + place);
      rows[slot] = row;
      tokens[slot] = static_cast<int32_t>(row / shape.choices);
      local_experts[slot] = static_cast<int32_t>(expert % shape.experts_per_rank);
    }
    const int32_t* const fullest = std::max_element(counts, counts + shape.ranks);
    if (*fullest > shape.capacity) throw shape.Overflow(fullest - counts, *fullest);
  };
}

}  // namespace

void AddRouteTokensCpu(KernelRegistry& kernels) {
  const auto bind = [](const Binding& op) {
    return op.Type("Experts").dtype == DType::kInt64 ? BindRouting<int64_t>(op)
                                                     : BindRouting<int32_t>(op);
  };
  kernels.Add("route_tokens", {bind, {}, [](const OpView& op) {
                                 return op.Int("ranks") * int64_t{sizeof(int32_t)};
                               }});
}

}  // namespace shakedown
