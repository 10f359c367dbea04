#include "comm/process_group.h"
#include "ops/collective/family.h"
#include "runtime/cpu/cpu_device.h"

namespace shakedown {
namespace {

struct Call {
  explicit Call(const Binding& op)
      : group(&op.resources().Get<ProcessGroup>(op.Int("ring_id"))),
        in(op.Data<void>("X")),
        out(op.Data<void>("Out")),
        dtype(op.Type("X").dtype),
        count(op.Size("X")),
        bytes(op.Type("X").bytes()) {}

  ProcessGroup* group;
  const void* in;
  void* out;
  DType dtype;
  int64_t count;
  int64_t bytes;
};

template <Reduction Kind>
Launch BindAllReduce(const Binding& op) {
  return [c = Call(op)] { c.group->AllReduce(c.in, c.out, c.count, c.dtype, Kind); };
}

Launch BindBroadcast(const Binding& op) {
  const Call c(op);
  Require(op.Int("root") < c.group->size(), "root {} is outside a group of {}", op.Int("root"),
          c.group->size());
  return [c, root = static_cast<int>(op.Int("root"))] {
    c.group->Broadcast(c.in, c.out, c.bytes, root);
  };
}

Launch BindBarrier(const Binding& op) {
  return [c = Call(op)] {
    c.group->Barrier();
    ParallelCopy(c.out, c.in, c.bytes);
  };
}

}  // namespace

void AddCollectivesCpu(KernelRegistry& kernels) {
  kernels.Add("c_allreduce_sum", {BindAllReduce<Reduction::kSum>, AllNative});
  kernels.Add("c_allreduce_max", {BindAllReduce<Reduction::kMax>, AllNative});
  kernels.Add("c_allreduce_min", {BindAllReduce<Reduction::kMin>, AllNative});
  kernels.Add("c_broadcast", {BindBroadcast});
  kernels.Add("barrier", {BindBarrier});
}

}  // namespace shakedown
