#pragma once

#include <span>
#include <vector>

#include "ops/optimizer/optimizer.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {

// One launch updates many parameters. An `Update<T>` is made from one op's Binding and has:
//   kCount, size   elements in a pack, and in the parameter
//   Begin()        reads the scalars, and returns what updates an At
//   skips, Keep(at)  the op's SkipUpdate or null, and what to do instead if it is true
//   End()          if present: runs on one thread, once no other needs the scalars

// A tensor that an op updates. The two are the same bytes unless the old value is still needed.
template <typename T>
struct Updated {
  Updated() = default;
  Updated(const Binding& op, const std::string& slot)
      : in(op.Data<T>(slot)), out(op.Data<T>(slot + "Out")) {}

  template <int N>
  __device__ void Keep(At<N> at) const {
    if (in == out) return;
    const auto old = at.Load(in);
    at.Store(out, [&](int i) { return old[i]; });
  }

  const T* in;
  T* out;
};

// Where an op keeps its parameter in half precision too; null if it does not.
struct HalfCopy {
  void* data;
  bool is_bf16;

  // The thread has just written these elements, so they come from its cache.
  template <int N, typename T>
  __device__ void Write(At<N> at, const T* parameter) const {
    if (data == nullptr) return;
    const auto weights = at.Load(parameter);
    if (is_bf16)
      return at.Store(static_cast<__nv_bfloat16*>(data), [&](int i) { return weights[i]; });
    at.Store(static_cast<__half*>(data), [&](int i) { return weights[i]; });
  }
};

// It travels as the kernel's argument, so it needs no device memory of its own.
template <typename Update>
struct UpdateTable {
  static constexpr int kMost = kUpdatesInOneLaunch;
  static constexpr int64_t kBlockElements = 4 * kThreads * Update::kCount;

  int count = 0;
  // The blocks of update i are [first_blocks[i], first_blocks[i + 1]).
  int first_blocks[kMost + 1] = {};
  Update updates[kMost];
  HalfCopy halves[kMost];
};

template <typename Update>
struct UpdateMany : UpdateTable<Update> {
  __device__ void operator()() const {
    constexpr int kCount = Update::kCount;
    const int block = static_cast<int>(blockIdx.x);
    int index = 0;
    while (this->first_blocks[index + 1] <= block) ++index;
    const Update& update = this->updates[index];
    const int64_t begin = (block - this->first_blocks[index]) * this->kBlockElements;
    const int64_t end = std::min(begin + this->kBlockElements, update.size);
    const int64_t packed_end = end / kCount * kCount;

    const auto each = [&](const auto& write) {
      const auto apply = [&](auto at) {
        write(at);
        if constexpr (kCount == kPack<float>) this->halves[index].Write(at, update.param.out);
      };
      for (int64_t i = begin + threadIdx.x * kCount; i < packed_end; i += kThreads * kCount)
        apply(At<kCount>{i});
      if (packed_end + threadIdx.x < end) apply(At<1>{packed_end + threadIdx.x});
    };
    if (update.skips != nullptr && *update.skips) {
      each([&](auto at) { update.Keep(at); });
    } else {
      each(update.Begin());
    }
  }
};

template <typename Update>
struct EndMany : UpdateTable<Update> {
  __device__ void operator()() const {
    ForEach(this->count, [&](int64_t i) { this->updates[i].End(); });
  }
};

template <typename Update>
Launch BindUpdates(std::span<const Binding> ops) {
  UpdateTable<Update> table{};
  for (const Binding& op : ops) {
    table.updates[table.count] = Update(op);
    if (op.Has("HalfParamOut"))
      table.halves[table.count] = {op.Data("HalfParamOut"),
                                   op.Type("HalfParamOut").dtype == DType::kBFloat16};
    const int64_t blocks = CeilDiv(op.Size("Param"), table.kBlockElements);
    table.first_blocks[table.count + 1] = table.first_blocks[table.count] + blocks;
    ++table.count;
  }
  Gpu& gpu = Gpu::Of(ops.front());
  Launch launch = BindBlocks(gpu, UpdateMany<Update>{table}, table.first_blocks[table.count]);
  if constexpr (requires { &Update::End; }) {
    launch = InSequence({launch, BindThreads(gpu, EndMany<Update>{table}, table.count)});
  }
  return launch;
}

// The leading ops that are of one kind and type, and that can run in any order.
inline std::span<const Binding> Independent(std::span<const Binding> ops, size_t most) {
  Footprint taken;
  size_t count = 0;
  for (; count < std::min(most, ops.size()); ++count) {
    const Binding& op = ops[count];
    if (&op.def() != &ops[0].def() || op.Type("Param").dtype != ops[0].Type("Param").dtype ||
        taken.ConflictsWith(op.footprint())) {
      break;
    }
    taken.Add(op.footprint());
  }
  return ops.first(count);
}

template <template <typename> typename Update>
Kernel OptimizerKernel() {
  const auto merge = [](std::span<const Binding> ops) {
    return VisitFloat(ops.front().Type("Param").dtype, [&]<typename T>(T) {
      const std::span<const Binding> taken = Independent(ops, UpdateTable<Update<T>>::kMost);
      return Merged{static_cast<int>(taken.size()), BindUpdates<Update<T>>(taken)};
    });
  };
  const auto supports = [](const OpView& op) {
    return NoFloat64(op) && std::ranges::all_of(op.def().inputs, [&](const Slot& slot) {
             return !slot.fp32 || op.Type(slot.name).dtype == DType::kFloat32;
           });
  };
  return {.bind =
              [=](const Binding& op) {
                return merge({&op, 1}).launch;
              },
          .supports = supports,
          .merge = merge};
}

}  // namespace shakedown::cuda
