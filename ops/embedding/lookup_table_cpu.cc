#include <algorithm>

#include "ops/common/class_range.h"
#include "ops/common/indices_cpu.h"
#include "ops/embedding/family.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

struct Table {
  explicit Table(const Binding& op)
      : ids(op, "Ids"),
        rows(op.Dims("W")[0]),
        width(op.Dims("W")[1]),
        padding(SkippedId(op)),
        range(ClassRange::Of(op, rows)) {}

  // -1 where this rank has nothing for the id.
  int64_t RowAt(int64_t i) const { return ids[i] == padding ? -1 : range.Local(ids[i]); }

  Indices ids;
  int64_t rows;
  int64_t width;
  int64_t padding;
  ClassRange range;
};

Launch BindLookup(const Binding& op) {
  return [t = Table(op), table = op.Data("W"), out = op.Data("Out")] {
    t.ids.CheckBelow(t.range.classes);
    ParallelFor(t.ids.size(), GrainFor(t.width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        t.RowAt(i) < 0 ? std::fill_n(out + i * t.width, t.width, 0.0F)
                       : std::copy_n(table + t.RowAt(i) * t.width, t.width, out + i * t.width);
      }
    });
  };
}

// Each thread owns some rows of the table and adds to them in order, so the sum is deterministic.
Launch BindLookupGrad(const Binding& op) {
  return [t = Table(op), upstream = op.Data("Out@GRAD"), out = op.Data("W@GRAD")] {
    t.ids.CheckBelow(t.range.classes);
    ParallelFor(t.rows, GrainFor(t.width), [&](int64_t begin, int64_t end) {
      const int64_t width = t.width;
      std::fill(out + begin * width, out + end * width, 0.0F);
      for (int64_t i = 0; i < t.ids.size(); ++i) {
        const int64_t id = t.RowAt(i);
        if (id < begin || id >= end) continue;
        float* const row = out + id * width;
        const float* const term = upstream + i * width;
#pragma omp simd
        for (int64_t j = 0; j < width; ++j) row[j] += term[j];
      }
    });
  };
}

}  // namespace

void AddLookupTableCpu(KernelRegistry& kernels) {
  for (const std::string name : {"lookup_table_v2", "lookup_table", "c_embedding"}) {
    kernels.Add(name, {BindLookup, AllFloat32});
    kernels.Add(name + "_grad", {BindLookupGrad, AllFloat32});
  }
}

}  // namespace shakedown
