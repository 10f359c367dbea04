#include "ops/reader/read.h"

#include "graph/rewriter.h"
#include "ops/listed_types.h"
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
           .infer = Infer});
}

Program WithReader(const Program& program, const OpRegistry& registry) {
  if (program.feeds.empty()) return program;
  std::vector<TensorType> types;
  for (const ValueId feed : program.feeds) types.push_back(program.type(feed));
  Rewriter rewriter(registry, program);
  const Values outputs =
      rewriter.builder().Add("read", {}, ListedTypeAttributes(types)).Operands("Out");
  for (size_t i = 0; i < outputs.size(); ++i) rewriter.Replace(program.feeds[i], outputs[i]);
  return rewriter.Run([&](const Op& op) { rewriter.Copy(op); });
}

}  // namespace shakedown
