#include "ops/random/stream.h"

#include "comm/process_group.h"

namespace shakedown {
namespace {

Strides GlobalStrides(const OpView& op) {
  const Shape& local = op.Dims(op.def().drawn_like);
  const Shape& whole = op.IntList("global_shape");
  Require(whole.empty() || (whole.size() == local.size() && Elements(whole) > 0),
          "global_shape {} does not fit {}", ToString(whole), ToString(local));
  return StridesOf(whole.empty() ? local : whole);
}

}  // namespace

RandomStream::RandomStream(const Binding& op, int64_t own_seed)
    : state_(op.step_state()),
      id_(op.Int("random_id")),
      own_seed_(own_seed),
      part_(op.Dims(op.def().drawn_like), {GlobalStrides(op)}) {
  const auto index_in = [&](int64_t group_id) {
    return op.resources().Get<ProcessGroup>(group_id).index();
  };
  if (op.Int("split_ring") >= 0) first_ = index_in(op.Int("split_ring")) * part_.elements;
  const Ints& group_ids = op.IntList("split_rings");
  const Ints& steps = op.IntList("split_steps");
  Require(group_ids.size() == steps.size(), "split_rings and split_steps must be equally long");
  for (size_t i = 0; i < group_ids.size(); ++i) {
    Require(steps[i] >= 0 && steps[i] <= kMaxElements, "split_steps are out of range");
    first_ += steps[i] * (group_ids[i] == -1 ? 1 : index_in(group_ids[i]));
  }
}

}  // namespace shakedown
