#include "tuner/trial/fetcher.h"

#include <algorithm>

#include "dataloader/npy.h"
#include "graph/narrow_float.h"
#include "ops/axis.h"

namespace shakedown {
namespace {

// This rank's part in its place in the whole tensor, with zeros around it.
HostTensor InPlaceInWhole(const HostTensor& part, int dimension, const ProcessGroup& ranks) {
  const AroundAxis shape = AroundAxis::Of(part.type.shape, dimension);
  TensorType type = part.type;
  type.shape[NormalizeAxis(dimension, type.rank())] *= ranks.size();
  HostTensor whole(type);
  const int64_t run = part.type.bytes() / shape.outer;
  for (int64_t i = 0; i < shape.outer; ++i) {
    std::copy_n(&part.bytes[i * run], run, &whole.bytes[(i * ranks.size() + ranks.index()) * run]);
  }
  return whole;
}

}  // namespace

Fetcher::Fetcher(const Program& program, const RunSettings& settings) {
  for (const auto& [variable, file] : settings.fetches) {
    const ValueId value = program.Find(variable);
    if (value == kNoValue) {
      Fail(ErrorType::kNotFound,
           "--fetch: the program has no variable {}; `shakedown inspect` shows those that it has",
           variable);
    }
    if (!fs::is_directory(FolderOf(file))) {
      Fail(ErrorType::kNotFound, "--fetch: there is no folder to write {} in", file);
    }
    files_.emplace_back(value, file);
    tensors_[value];
  }
}

void Fetcher::AfterOp(const BoundProgram& program, const Op& op) {
  for (const ValueId value : Flatten(op.outputs)) {
    if (tensors_.contains(value)) tensors_[value] = Widened(program.Read(value));
  }
}

void Fetcher::Save(const BoundProgram& program, const Placements& placements, ProcessGroup& ranks) {
  const Program& ir = program.program();
  for (const State& state : ir.state) {
    if (tensors_.contains(state.last())) {
      tensors_[state.last()] = Widened(program.Read(state.last()));
    }
  }
  for (const auto& [value, file] : files_) {
    if (!tensors_[value]) {
      Fail(ErrorType::kPreconditionNotMet,
           "--fetch: the last step skipped the block that writes {}", ir.name(value));
    }
    HostTensor tensor = *tensors_[value];
    if (const auto found = placements.find(ir.name(value)); found != placements.end()) {
      if (found->second.kind == Placement::Kind::kSplit) {
        tensor = InPlaceInWhole(tensor, found->second.dimension, ranks);
      }
      ranks.AllReduce(tensor.bytes.data(), tensor.bytes.data(), tensor.type.elements(),
                      tensor.type.dtype, Reduction::kSum);
    }
    if (ranks.index() == 0) WriteFileAtomically(file, SerializeNpy(tensor));
  }
}

}  // namespace shakedown
