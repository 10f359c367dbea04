
#include "ops/common/class_range.h"
#include "ops/common/cuda/indices.cuh"
#include "ops/embedding/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// The table's row for each position, or Indices::kSkipped.
struct TableRows {
  explicit TableRows(const Binding& op)
      : range(ClassRange::Of(op, op.Dims("W")[0])),
        ids(op, "Ids", range.classes, SkippedId(op), false) {}

  __device__ int64_t operator[](int64_t position) const { return range.Local(ids[position]); }

  ClassRange range;
  Indices ids;
};

template <typename T>
struct LookUp {
  TableRows ids;
  const T* table;
  T* out;
  int64_t size;
  int64_t width;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(size, width % kPack<T> == 0, [&](auto at) {
      const int64_t position = at.index / width;
      const int64_t id = ids[position];
      auto row = at.Make([](int) { return 0.0F; });
      if (id != Indices::kSkipped) row = at.Shifted((id - position) * width).Load(table);
      at.Store(out, [&](int i) { return row[i]; });
    });
  }
};

Launch BindLookup(const Binding& op) {
  return VisitFloat(op.Type("W").dtype, [&]<typename T>(T) {
    const LookUp<T> body{TableRows(op), op.Data<T>("W"), op.Data<T>("Out"), op.Size("Out"),
                         op.Dims("W")[1]};
    return BindPacks<kPack<T>>(op, body, body.size, body.width % kPack<T> == 0);
  });
}

// The gradient sorts the positions into a bucket for each row of the table, and then sums each
// bucket in order. Atomics touch only integers, so every run gives the same bits.
struct Buckets {
  explicit Buckets(const Binding& op)
      : ids(op),
        positions(op.Size("Ids")),
        rows(op.Dims("W")[0]),
        used(op.Workspace<int>()),
        sizes(used + 1),
        starts(sizes + rows),
        arrivals(starts + rows),
        unordered(arrivals + positions),
        ordered(unordered + positions) {}

  static int64_t Bytes(const OpView& op) {
    return (1 + 2 * op.Dims("W")[0] + 3 * op.Size("Ids")) * int64_t{sizeof(int)};
  }

  // Calls body(position, id) for this thread's share of the ids that count.
  template <typename Body>
  __device__ void ForEachId(const Body& body) const {
    ForEach(positions, [&](int64_t position) {
      const int64_t id = ids[position];
      if (id != Indices::kSkipped) body(static_cast<int>(position), id);
    });
  }

  TableRows ids;
  int64_t positions;
  int64_t rows;
  int* used;
  // By row.
  int* sizes;
  int* starts;
  // By position: how many reached its bucket before it.
  int* arrivals;
  // The buckets, end to end.
  int* unordered;
  int* ordered;
};

struct CountIds : Buckets {
  __device__ void operator()() const {
    ForEachId([&](int position, int64_t id) { arrivals[position] = atomicAdd(sizes + id, 1); });
  }
};

struct PlaceBuckets : Buckets {
  __device__ void operator()() const {
    ForEach(rows,
            [&](int64_t row) { starts[row] = sizes[row] == 0 ? 0 : atomicAdd(used, sizes[row]); });
  }
};

struct FillBuckets : Buckets {
  __device__ void operator()() const {
    ForEachId(
        [&](int position, int64_t id) { unordered[starts[id] + arrivals[position]] = position; });
  }
};

struct OrderBuckets : Buckets {
  __device__ void operator()() const {
    ForEachId([&](int position, int64_t id) {
      const int start = starts[id];
      const int size = sizes[id];
      int earlier = 0;
      for (int i = 0; i < size; ++i) earlier += unordered[start + i] < position ? 1 : 0;
      ordered[start + earlier] = position;
    });
  }
};

template <typename T>
struct SumBuckets : Buckets {
  const T* upstream;
  T* out;
  int64_t width;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(rows * width, width % kPack<T> == 0, [&](auto at) {
      const int64_t row = at.index / width;
      const int* const bucket = ordered + starts[row];
      const int size = sizes[row];
      auto sums = at.Make([](int) { return 0.0F; });
#pragma unroll 4
      for (int member = 0; member < size; ++member) {
        const auto terms = at.Shifted((bucket[member] - row) * width).Load(upstream);
        sums = at.Make([&](int i) { return sums[i] + terms[i]; });
      }
      at.Store(out, [&](int i) { return sums[i]; });
    });
  }
};

Launch BindLookupGrad(const Binding& op) {
  Gpu& gpu = Gpu::Of(op);
  const Buckets buckets(op);
  const Launch sum = VisitFloat(op.Type("W").dtype, [&]<typename T>(T) {
    const SumBuckets<T> body{buckets, op.Data<T>("Out@GRAD"), op.Data<T>("W@GRAD"),
                             op.Dims("W")[1]};
    return BindPacks<kPack<T>>(op, body, op.Size("W"), body.width % kPack<T> == 0);
  });
  return InSequence({gpu.BindZero(op.Workspace<std::byte>(), (1 + buckets.rows) * sizeof(int)),
                     BindThreads(gpu, CountIds{buckets}, buckets.positions),
                     BindThreads(gpu, PlaceBuckets{buckets}, buckets.rows),
                     BindThreads(gpu, FillBuckets{buckets}, buckets.positions),
                     BindThreads(gpu, OrderBuckets{buckets}, buckets.positions), sum});
}

bool SupportsGrad(const OpView& op) { return NoFloat64(op) && op.Size("Ids") <= INT32_MAX; }

}  // namespace

void AddLookupTable(KernelRegistry& kernels) {
  for (const std::string name : {"lookup_table_v2", "lookup_table", "c_embedding"}) {
    kernels.Add(name, {BindLookup, NoFloat64});
    kernels.Add(name + "_grad", {BindLookupGrad, SupportsGrad, Buckets::Bytes});
  }
}

}  // namespace shakedown::cuda
