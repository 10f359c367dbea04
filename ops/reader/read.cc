#include "ops/reader/read.h"

#include "graph/rewriter.h"
#include "ops/reader/family.h"

namespace shakedown {
namespace {

// The attributes describe the outputs as those of Paddle's create_py_reader do.
void Infer(Inference& op) {
  const Ints& ranks = op.IntList("ranks");
  Require(ranks.size() == op.IntList("dtypes").size(), "ranks and dtypes must be equally long");
  std::span<const int64_t> dims = op.IntList("shape_concat");
  for (size_t i = 0; i < ranks.size(); ++i) {
    Require(ranks[i] >= 0 && ranks[i] <= std::ssize(dims), "ranks do not fit shape_concat");
    op.Set("Out", {DTypeOfCode(op.IntList("dtypes")[i]), {dims.begin(), dims.begin() + ranks[i]}});
    dims = dims.subspan(ranks[i]);
  }
}

}  // namespace

void DefineRead(OpRegistry& ops) {
  ops.Add({.name = "read",
           .outputs = {Slot("Out").Variadic()},
           .defaults = {{"shape_concat", Ints()}, {"ranks", Ints()}, {"dtypes", Ints()}},
           .infer = Infer});
}

Program WithReader(const Program& program, const OpRegistry& registry) {
  if (program.feeds.empty()) return program;
  Ints dims;
  Ints ranks;
  Ints dtypes;
  for (const ValueId feed : program.feeds) {
    const TensorType& type = program.type(feed);
    dims.insert(dims.end(), type.shape.begin(), type.shape.end());
    ranks.push_back(type.rank());
    dtypes.push_back(Code(type.dtype));
  }
  Rewriter rewriter(registry, program);
  const Values outputs =
      rewriter.builder()
          .Add("read", {}, {{"shape_concat", dims}, {"ranks", ranks}, {"dtypes", dtypes}})
          .Operands("Out");
  for (size_t i = 0; i < outputs.size(); ++i) rewriter.Replace(program.feeds[i], outputs[i]);
  return rewriter.Run([&](const Op& op) { rewriter.Copy(op); });
}

}  // namespace shakedown
