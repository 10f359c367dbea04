
#include "comm/process_group.h"
#include "ops/collective/collective.h"
#include "ops/collective/family.h"
#include "ops/common/axis.h"

namespace shakedown {
namespace {

ProcessGroup& GroupOf(const Binding& op) {
  return op.resources().Get<ProcessGroup>(op.Int("ring_id"));
}

// An attribute that names a member.
int MemberIn(const Binding& op, const char* attribute) {
  Require(op.Int(attribute) < GroupOf(op).size(), "{} {} is outside a group of {}", attribute,
          op.Int(attribute), GroupOf(op).size());
  return static_cast<int>(op.Int(attribute));
}

// One tensor of a bucket.
struct Call {
  ProcessGroup* group;
  std::byte* in;
  std::byte* out;
  DType dtype;
  // Of the input.
  int64_t count;
  int64_t bytes;
};

template <typename Run>
Launch BindBucket(const Binding& op, const Run& run) {
  ProcessGroup& group = GroupOf(op);
  if (op.attributes().contains("nranks")) {
    Require(op.Int("nranks") == group.size(), "nranks is {}, but the group has {} member(s)",
            op.Int("nranks"), group.size());
  }
  std::vector<Launch> calls;
  for (int i = 0; i < op.Count("X"); ++i) {
    const TensorType& type = op.Type("X", i);
    const Call call{&group,
                    op.Data<std::byte>("X", i),
                    op.Data<std::byte>("Out", i),
                    type.dtype,
                    type.elements(),
                    type.bytes()};
    calls.emplace_back([=] { run(call); });
  }
  if (calls.size() == 1) return calls.front();
  return [&group, all = InSequence(std::move(calls))] { group.GroupCalls(all); };
}

// Gives each output its input, for the collectives that may write nothing.
Launch BindPassOn(const Binding& op) {
  std::vector<Launch> copies(op.Count("X"));
  for (int i = 0; i < op.Count("X"); ++i) {
    copies[i] = op.device().BindCopy(op.Data<std::byte>("Out", i), op.Data<std::byte>("X", i),
                                     op.Type("X", i).bytes());
  }
  return InSequence(std::move(copies));
}

template <Reduction Kind>
Launch BindAllReduce(const Binding& op) {
  return BindBucket(op,
                    [](const Call& c) { c.group->AllReduce(c.in, c.out, c.count, c.dtype, Kind); });
}

Launch BindReduce(const Binding& op) {
  const int root = MemberIn(op, "root_id");
  const Launch reduce =
      BindBucket(op, [=](const Call& c) { c.group->Reduce(c.in, c.out, c.count, c.dtype, root); });
  return root == GroupOf(op).index() ? reduce : InSequence({reduce, BindPassOn(op)});
}

Launch BindBroadcast(const Binding& op) {
  return BindBucket(op, [root = MemberIn(op, "root")](const Call& c) {
    c.group->Broadcast(c.in, c.out, c.bytes, root);
  });
}

Launch BindAllGather(const Binding& op) {
  return BindBucket(op, [](const Call& c) { c.group->AllGather(c.in, c.out, c.bytes); });
}

Launch BindReduceScatter(const Binding& op) {
  return BindBucket(op, [](const Call& c) {
    c.group->ReduceScatter(c.in, c.out, c.count / c.group->size(), c.dtype);
  });
}

Launch BindAllToAll(const Binding& op) {
  for (int i = 0; i < op.Count("X"); ++i) {
    Require(op.Type("X", i).elements() % GroupOf(op).size() == 0,
            "{} does not divide into {} parts", ToString(op.Type("X", i)), GroupOf(op).size());
  }
  return BindBucket(
      op, [](const Call& c) { c.group->AllToAll(c.in, c.out, c.bytes / c.group->size()); });
}

Launch BindTransfers(const Binding& op, int to, int from) {
  const auto messages = [&](const char* slot) {
    std::vector<std::span<std::byte>> list(op.Count(slot));
    for (int i = 0; i < op.Count(slot); ++i) {
      list[i] = {op.Data<std::byte>(slot, i), static_cast<size_t>(op.Type(slot, i).bytes())};
    }
    return list;
  };
  return [&group = GroupOf(op), to, from, sent = messages("X"), received = messages("Out")] {
    group.SendReceive(to, sent, from, received);
  };
}

Launch BindSendReceive(const Binding& op) {
  return BindTransfers(op, MemberIn(op, "peer"), MemberIn(op, "peer"));
}

Launch BindPermute(const Binding& op) {
  const int own = GroupOf(op).index();
  const int size = GroupOf(op).size();
  return BindTransfers(op, (own + 1) % size, (own + size - 1) % size);
}

Launch BindBarrier(const Binding& op) {
  return InSequence({[&group = GroupOf(op)] { group.Barrier(); }, BindPassOn(op)});
}

Launch BindTakePart(const Binding& op) {
  Require(op.Int("ring_id") != kMicroBatchGroup, "it needs the schedule of micro-batches");
  const int64_t part = op.Int("ring_id") < 0 ? op.Int("part") : GroupOf(op).index();
  Require(part < op.Int("parts"), "there is no part {} of {}", part, op.Int("parts"));
  const DType dtype = op.Type("X").dtype;
  const AroundAxis shape = AroundAxis::Of(op.Dims("Out"), op.Int("axis"));
  const int64_t run = shape.length * shape.inner;
  return op.device().BindStridedCopy(
      {dtype, {shape.outer, run}}, {op.Data<std::byte>("Out"), {run, 1}},
      {op.Data<std::byte>("X") + part * run * SizeOf(dtype), {run * op.Int("parts"), 1}});
}

}  // namespace

void AddCollectiveKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* name, Launch (*bind)(const Binding&),
                       const std::function<bool(const OpView&)>& supports = {}) {
    kernels.Add(name, {.bind = bind, .supports = supports, .stream = Stream::kCommunication});
  };
  add("c_allreduce_sum", BindAllReduce<Reduction::kSum>, AllNativeOrHalf);
  add("c_allreduce_max", BindAllReduce<Reduction::kMax>, AllNativeOrHalf);
  add("c_allreduce_min", BindAllReduce<Reduction::kMin>, AllNativeOrHalf);
  add("c_reduce_sum", BindReduce, AllNativeOrHalf);
  add("c_reducescatter", BindReduceScatter, AllNativeOrHalf);
  add("c_broadcast", BindBroadcast);
  add("c_allgather", BindAllGather);
  add("alltoall", BindAllToAll);
  add("send_recv", BindSendReceive);
  add("collective_permute", BindPermute);
  add("barrier", BindBarrier);
  kernels.Add("take_part", {BindTakePart});
  kernels.Add("memcpy_h2d", {.bind = BindPassOn, .stream = Stream::kCopy});
}

}  // namespace shakedown
