#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/metric/family.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

int64_t WorkspaceBytes(const OpView& op) {
  return ThreadCount() * op.Dims("X").back() * int64_t{sizeof(int64_t)};
}

// A NaN ranks above everything, and of equals the earlier ranks higher.
void TopOfRow(const float* row, std::span<int64_t> order, int64_t k, float* out, int64_t* indices) {
  const auto rank = [&](int64_t i) {
    return std::tuple(std::isnan(row[i]), std::isnan(row[i]) ? 0 : row[i], -i);
  };
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + k, std::greater(), rank);
  for (int64_t i = 0; i < k; ++i) {
    indices[i] = order[i];
    out[i] = row[order[i]];
  }
}

Launch BindTopK(const Binding& op) {
  const int64_t width = op.Dims("X").back();
  return [=, rows = op.Size("X") / width, k = op.Int("k"), x = op.Data("X"), out = op.Data("Out"),
          indices = op.Data<int64_t>("Indices"), workspace = op.Workspace<int64_t>()] {
    ParallelFor(rows, GrainFor(4 * width), [&](int64_t begin, int64_t end) {
      const std::span order(workspace + ThreadIndex() * width, width);
      for (int64_t i = begin; i < end; ++i) {
        TopOfRow(x + i * width, order, k, out + i * k, indices + i * k);
      }
    });
  };
}

}  // namespace

void AddTopKCpu(KernelRegistry& kernels) {
  kernels.Add("top_k", {BindTopK, AllFloat32, WorkspaceBytes});
}

}  // namespace shakedown
