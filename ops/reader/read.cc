#include "ops/reader/read.h"

#include "graph/builder.h"
#include "ops/common/listed_types.h"
#include "ops/reader/family.h"

namespace shakedown {
namespace {

void Infer(Inference& op) {
  for (const TensorType& type : ListedTypes(op)) op.Set("Out", type);
}

}  // namespace

void DefineRead(OpRegistry& ops) {
  ops.Add({.name = "read",
           .outputs = {Slot("Out").Variadic()},
           .defaults = ListedTypeAttributes({}),
           .infer = Infer,
           .traits = {Trait::kDataSource}});
}

Program WithReader(Program program, const OpRegistry& registry) {
  if (program.feeds.empty()) return program;
  std::vector<TensorType> types;
  for (const ValueId feed : program.feeds) types.push_back(program.type(feed));
  const OpDef& read = registry.Get("read");
  program.ops.insert(program.ops.begin(),
                     {.def = &read,
                      .outputs = {std::exchange(program.feeds, {})},
                      .attributes = CompleteAttributes(read, ListedTypeAttributes(types))});
  return program;
}

}  // namespace shakedown
