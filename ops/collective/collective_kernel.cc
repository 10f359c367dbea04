#include "comm/process_group.h"
#include "ops/collective/family.h"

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
  const Call c(op);
  return InSequence(
      {[c] { c.group->Barrier(); },
       op.device().BindCopy(op.Data<std::byte>("Out"), op.Data<std::byte>("X"), c.bytes)});
}

}  // namespace

void AddCollectiveKernels(KernelRegistry& kernels) {
  // The shared-memory transport has no 16-bit arithmetic.
  const auto reduces = kernels.device_kind() == "cpu" ? AllNative : AllNativeOrNarrow;
  const auto add = [&](const char* name, Launch (*bind)(const Binding&),
                       const std::function<bool(const OpView&)>& supports = {}) {
    kernels.Add(name, {.bind = bind, .supports = supports, .stream = Stream::kCommunication});
  };
  add("c_allreduce_sum", BindAllReduce<Reduction::kSum>, reduces);
  add("c_allreduce_max", BindAllReduce<Reduction::kMax>, reduces);
  add("c_allreduce_min", BindAllReduce<Reduction::kMin>, reduces);
  add("c_broadcast", BindBroadcast);
  add("barrier", BindBarrier);
}

}  // namespace shakedown
