#include "tuner/trial/value_digests.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/half_float.h"
#include "ops/collective/collective.h"
#include "tuner/format/loss_scaling.h"
#include "tuner/trial/digest.h"
#include "tuner/trial/launch_descriptions.h"

namespace shakedown {
namespace {

// Fusion may give a value another layout, and the digest cannot index a strided shard.
bool IsShardOf(const Shape& local, const ShardingSpec& sharding) {
  Shape shape = sharding.shape;
  for (const DimShard& shard : sharding.shards) {
    shape = shard.Before(shape);
    if (shard.outer != 1 || shard.mirrored || shard.axis() < 0 || shard.axis() >= std::ssize(shape))
      return false;
    shape[shard.axis()] = shard.size;
  }
  return sharding.shards.empty() || shape == local;
}

// By value: whether the backward pass computes it from fp16's loss scale.
std::vector<bool> AfterLossScale(const Program& program) {
  std::vector<bool> scaled(program.values.size());
  for (const State& state : program.state) {
    if (state.name == kLossScale && state.in != kNoValue) scaled[state.in] = true;
  }
  ForEachOp(program.ops, [&](const Op& op) {
    if (op.role != Role::kBackward) return;
    const bool passes_on =
        op.Is(Trait::kSendRecv) ||
        std::ranges::any_of(DataInputs(op), [&](ValueId input) -> bool { return scaled[input]; });
    for (const ValueId output : Flatten(op.outputs)) scaled[output] = passes_on;
  });
  return scaled;
}

}  // namespace

ValueDigests::ValueDigests(const Program& program, const TrialContext& context, Device& device)
    : program_(program), context_(context), device_(device), place_(context), modules_(program) {
  AddValues();
  AddVariables();
  AllocateSums();
}

ValueDigests::Entry ValueDigests::EntryOf(ValueId value, const Values& copies) const {
  const TensorType& type = program_.type(value);
  const ShardingSpec& sharding = place_.ShardingOf(program_.name(value));
  const bool fits = IsShardOf(type.shape, sharding);
  const bool varies = sharding.Names(kMicroBatchGroup);
  Entry entry{{.name = program_.name(value),
               .module = modules_.OfValue(value),
               .shape = fits && !sharding.shards.empty() ? sharding.shape : type.shape,
               .in_half_precision = IsHalfPrecision(type.dtype),
               .combines = fits && (!varies ||
                                    std::ssize(copies) + 1 == MicroBatchesIn(context_.schedule))}};
  for (const auto& [group_id, members] : context_.groups) {
    if (sharding.Names(group_id)) entry.digest.part.push_back(place_.PositionIn(group_id));
  }
  Values parts = varies ? copies : Values();
  parts.push_back(value);
  for (int64_t micro_batch = 0; const ValueId part : parts) {
    DigestJob job{.dtype = type.dtype, .elements = type.elements()};
    if (fits) {
      job.index = IndexOfShard(job.elements, sharding, [&](int64_t group_id) {
        return group_id == kMicroBatchGroup ? micro_batch : place_.PositionIn(group_id);
      });
    }
    entry.pieces.push_back({part, job});
    ++micro_batch;
  }
  return entry;
}

void ValueDigests::AddValues() {
  using Kind = ValueDigest::Kind;
  std::map<std::string_view, ValueId> last_version;
  std::map<ValueId, std::pair<const Op*, int>> writers;
  std::map<ValueId, Values> copies;
  int order = 0;
  ForEachOp(program_.ops, [&](const Op& op) {
    for (const ValueId value : Writes({.op = &op})) {
      const ValueId original = program_.values[value].copy_of;
      writers[value] = {&op, order++};
      if (original != kNoValue) copies[original].push_back(value);
      if (original != kNoValue || op.recomputed) continue;
      last_version[program_.name(value)] = std::max(last_version[program_.name(value)], value);
    }
  });
  std::map<ValueId, std::string> parameter_of;
  for (const auto& [parameter, gradient] : ParameterGradients(program_))
    parameter_of[gradient] = parameter;
  std::set<ValueId> wanted;
  for (const auto& [name, value] : last_version) wanted.insert(value);
  for (const auto& [gradient, parameter] : parameter_of) wanted.insert(gradient);

  const std::vector<bool> scaled = AfterLossScale(program_);
  for (const ValueId value : wanted) {
    const auto [op, position] = writers.at(value);
    const Kind kind = parameter_of.contains(value)                      ? Kind::kGradient
                      : op->Is(Trait::kDataSource)                      ? Kind::kInput
                      : std::ranges::count(program_.outputs, value) > 0 ? Kind::kOutput
                                                                        : Kind::kIntermediate;
    // A view, or what another stage sends, only repeats a value that has its own digest.
    const bool repeats = op->def->view || op->Is(Trait::kSendRecv);
    const TensorType& type = program_.type(value);
    if (type.elements() == 0 || (kind != Kind::kInput && !IsFloat(type.dtype)) ||
        (kind == Kind::kIntermediate && (repeats || op->role == Role::kOptimize)))
      continue;
    Entry& entry = values_.emplace_back(EntryOf(value, copies[value]));
    ValueDigest& digest = entry.digest;
    digest.kind = kind;
    digest.moment = kind == Kind::kInput ? ValueDigest::Moment::kStart
                    : op->role == Role::kBackward || kind == Kind::kGradient
                        ? ValueDigest::Moment::kBackward
                        : ValueDigest::Moment::kForward;
    const Op* source = op;
    while (source->def->view && writers.contains(source->inputs[0][0]))
      source = writers.at(source->inputs[0][0]).first;
    digest.op = NameOfWork({source});
    digest.order = position;
    digest.stage = op->stage != kAnyStage
                       ? op->stage
                       : context_.rank * context_.PipelineRanks() / context_.world_size;
    digest.parameter = program_.values[value].gradient_of;
    entry.is_scaled = scaled[value];
    if (kind == Kind::kGradient) digest.name = GradName(digest.parameter = parameter_of.at(value));
    // Its spec knows nothing of the micro-batches, although each has one.
    if (kind == Kind::kIntermediate && entry.pieces.size() <= copies[value].size())
      digest.combines = false;
  }
}

void ValueDigests::AddVariables() {
  for (const State& state : program_.state) {
    if (state.in == kNoValue || !IsFloat(program_.type(state.in).dtype) ||
        program_.type(state.in).elements() == 0)
      continue;
    Entry entry = EntryOf(state.in, {});
    entry.digest.name = state.name;
    entry.digest.kind = ValueDigest::Kind::kVariable;
    entry.digest.order = static_cast<int>(program_.values.size() + variables_.size());
    if (state.is_parameter) entry.digest.parameter = state.name;
    variables_.push_back(entry);
    if (!state.is_parameter || state.out == kNoValue) continue;
    entry.digest.moment = ValueDigest::Moment::kUpdated;
    variables_.push_back(std::move(entry));
  }
}

// Variables are digested one at a time, so they share their sums. Probes run on several streams, so
// a gap keeps the sums of two out of one cache line.
void ValueDigests::AllocateSums() {
  const int64_t gap = CeilDiv(kArenaAlignment, sizeof(DigestSums));
  int64_t count = DigestJob::kMostPieces;
  for (const Entry& entry : values_) {
    for (const Piece& piece : entry.pieces) count += piece.job.pieces() + gap;
  }
  memory_ = AllocateDigestSums(device_, count);
  const auto* const armed = reinterpret_cast<const int32_t*>(memory_.get());
  auto* sums = reinterpret_cast<DigestSums*>(memory_.get() + kArenaAlignment);
  for (Entry& entry : variables_) {
    entry.pieces[0].job.armed = armed;
    entry.pieces[0].job.sums = sums;
  }
  sums += DigestJob::kMostPieces;
  for (Entry& entry : values_) {
    for (Piece& piece : entry.pieces) {
      piece.job.armed = armed;
      piece.job.sums = std::exchange(sums, sums + piece.job.pieces() + gap);
      if (!IsFloat(piece.job.dtype))
        piece.copy = device_.Allocate(program_.type(piece.value).bytes());
    }
  }
}

std::vector<Probe> ValueDigests::probes() const {
  std::vector<Probe> probes;
  for (const Entry& entry : values_) {
    for (const Piece& piece : entry.pieces) {
      probes.push_back({piece.value, [&](ByteRange bytes) {
                          DigestJob job = piece.job;
                          job.data = bytes.data();
                          return piece.copy ? device_.BindCopy(piece.copy.get(), bytes.data(),
                                                               std::ssize(bytes))
                                            : device_.BindDigest(job);
                        }});
    }
  }
  return probes;
}

std::vector<double> ValueDigests::SketchOf(const Entry& entry) const {
  std::vector<double> sketch;
  for (const Piece& piece : entry.pieces) {
    std::optional<GradientDigest> digest;
    if (piece.copy) {
      HostTensor tensor(program_.type(piece.value));
      device_.Read(tensor.bytes, piece.copy.get());
      digest = DigestOf(tensor, piece.job.index);
    } else {
      digest = ReadDigest(device_, piece.job);
    }
    if (!digest) return {};
    sketch.resize(digest->sketch.size());
    for (size_t i = 0; i < sketch.size(); ++i) sketch[i] += digest->sketch[i];
  }
  return sketch;
}

void ValueDigests::DigestVariables(ValueDigest::Moment moment, const Executor& executor) {
  for (Entry& entry : variables_) {
    if (entry.digest.moment != moment) continue;
    DigestJob job = entry.pieces[0].job;
    job.data = executor.StateBytes(entry.digest.name).data();
    device_.BindDigest(job)();
    entry.digest.sketch = SketchOf(entry);
  }
}

void ValueDigests::Begin(const Executor& executor) {
  const int32_t armed = 1;
  device_.Write(memory_.get(), std::as_bytes(std::span(&armed, 1)));
  DigestVariables(ValueDigest::Moment::kStart, executor);
  for (const State& state : program_.state) {
    const TensorType& type = program_.type(state.last());
    if (state.name == kLossScale && type.dtype == DType::kFloat32 && type.elements() == 1)
      loss_scale_ = executor.ReadState(kLossScale).As<float>()[0];
  }
}

std::vector<ValueDigest> ValueDigests::End(const Executor& executor) {
  DigestVariables(ValueDigest::Moment::kUpdated, executor);
  for (Entry& entry : values_) {
    ValueDigest& digest = entry.digest;
    digest.sketch = SketchOf(entry);
    if (!entry.is_scaled) continue;
    if (digest.parameter.empty()) {
      digest.loss_scale = loss_scale_;
    } else {
      for (double& number : digest.sketch) number /= loss_scale_;
    }
  }
  std::vector<ValueDigest> digests;
  for (const std::vector<Entry>* const entries : {&values_, &variables_}) {
    for (const Entry& entry : *entries) {
      if (!entry.digest.sketch.empty()) digests.push_back(entry.digest);
    }
  }
  return digests;
}

}  // namespace shakedown
