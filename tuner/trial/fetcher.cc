#include "tuner/trial/fetcher.h"

#include <algorithm>

#include "dataloader/npy.h"
#include "graph/half_float.h"
#include "ops/collective/collective.h"
#include "ops/shape/markers.h"

namespace shakedown {
namespace {

[[noreturn]] void FailToFind(const std::string& variable) {
  Fail(ErrorType::kNotFound,
       "--fetch: the program has no variable {}; `shakedown inspect` shows those that it has",
       variable);
}

void Add(const HostTensor& partial, HostTensor& total) {
  VisitDType(total.type.dtype, [&]<typename T>(T) {
    std::ranges::transform(total.As<T>(), partial.As<T>(), total.As<T>().begin(), std::plus<T>());
  });
}

TensorType Broadcast(const TensorType& type, int root, ProcessGroup& ranks) {
  std::array<int64_t, 2 + kMaxRank> words = {Code(type.dtype), type.rank()};
  std::ranges::copy(type.shape, words.begin() + 2);
  ranks.Broadcast(words.data(), words.data(), sizeof(words), root);
  return {DTypeOfCode(words[0]), Shape(words.begin() + 2, words.begin() + 2 + words[1])};
}

}  // namespace

Fetcher::Fetcher(const Program& program, const TrialContext& context, const RunSettings& settings)
    : context_(context), place_(context) {
  for (const auto& [variable, file] : settings.fetches) {
    if (!fs::is_directory(FolderOf(file))) {
      Fail(ErrorType::kNotFound, "--fetch: there is no folder to write {} in", file);
    }
    Request& request = requests_.emplace_back(Request{variable, file});
    const ValueId last = program.Find(variable);
    if (last == kNoValue && !context.HasPipeline()) FailToFind(variable);
    const bool alone = settings.only_rank >= 0 && context.world_size > 1;
    Require(!alone || last != kNoValue,
            "--fetch: the stage of rank {} has no variable {}, and --only_rank runs no other",
            context.rank, variable);
    Require(!alone || !place_.IsShared(variable),
            "--fetch: other ranks hold part of {}, and --only_rank does not run them", variable);
    if (last == kNoValue) continue;
    const bool varies = place_.ShardingOf(variable).Names(kMicroBatchGroup);
    for (ValueId value = 0; varies && value < std::ssize(program.values); ++value) {
      if (program.values[value].copy_of == last) request.values.push_back(value);
    }
    if (varies && std::ssize(request.values) + 1 != MicroBatchesIn(context.schedule))
      FailToFind(variable);
    request.values.push_back(last);
    for (const ValueId value : request.values) tensors_[value];
  }
}

void Fetcher::AfterOp(const BoundProgram& program, const Op& op) {
  for (const ValueId value : Flatten(op.outputs)) {
    if (!tensors_.contains(value)) continue;
    tensors_[value] = WithoutPadding({program.program(), op}, Upcast(program.Read(value)),
                                     [&](ValueId length) { return program.Read(length); });
  }
}

HostTensor Fetcher::OwnPartial(const Request& request) const {
  HostTensor total;
  for (int64_t i = 0; i < std::ssize(request.values); ++i) {
    const std::optional<HostTensor>& local = tensors_.at(request.values[i]);
    if (!local) {
      Fail(ErrorType::kPreconditionNotMet,
           "--fetch: the last step skipped the block that writes {}", request.variable);
    }
    HostTensor partial = place_.PartialOfGlobal(request.variable, *local, i);
    if (i > 0) Add(total, partial);
    total = std::move(partial);
  }
  return total;
}

void Fetcher::Save(const BoundProgram& program, ProcessGroup& ranks) {
  for (const State& state : program.program().state) {
    if (tensors_.contains(state.last()))
      tensors_[state.last()] = Upcast(program.Read(state.last()));
  }
  const int stages = context_.PipelineRanks();
  const auto stage_of = [&](int rank) { return rank * stages / ranks.size(); };
  for (const Request& request : requests_) {
    // It comes from the last stage that has it.
    int32_t holder = request.values.empty() ? -1 : ranks.index();
    ranks.AllReduce(&holder, &holder, 1, DType::kInt32, Reduction::kMax);
    if (holder < 0) FailToFind(request.variable);
    HostTensor tensor = OwnPartial(request);
    const TensorType type = Broadcast(tensor.type, holder, ranks);
    const bool adds_nothing =
        stage_of(ranks.index()) != stage_of(holder) || place_.HasCopy(request.variable);
    if (adds_nothing && ranks.size() > 1) tensor = HostTensor(type);
    ranks.Reduce(tensor.bytes.data(), tensor.bytes.data(), type.elements(), type.dtype, 0);
    if (ranks.index() == 0) WriteFileAtomically(request.file, SerializeNpy(tensor));
  }
}

}  // namespace shakedown
