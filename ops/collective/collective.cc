#include "ops/collective/family.h"

namespace shakedown {
namespace {

OpDef Collective(std::string name, Attributes defaults = {}) {
  defaults.emplace("ring_id", 0);
  return {.name = std::move(name),
          .inputs = {"X"},
          .outputs = {"Out"},
          .defaults = std::move(defaults),
          .infer =
              [](Inference& op) {
                for (const auto& [attribute, value] : op.attributes()) {
                  Require(op.Int(attribute) >= 0, "{} must not be negative", attribute);
                }
                op.Set("Out", op.Type("X"));
              },
          .overwrites = {{"Out", "X"}},
          .collective = true};
}

}  // namespace

void DefineCollectives(OpRegistry& ops) {
  for (const char* name : {"c_allreduce_sum", "c_allreduce_max", "c_allreduce_min", "barrier"}) {
    ops.Add(Collective(name));
  }
  // `root` is a position in the group, not a global rank.
  ops.Add(Collective("c_broadcast", {{"root", 0}}));

  // The trial makes its groups from the context's group map, so these must open no socket.
  for (const char* name : {"gen_nccl_id", "c_gen_nccl_id", "c_comm_init"}) ops.Ignore(name);
}

}  // namespace shakedown
