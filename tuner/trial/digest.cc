#include "tuner/trial/digest.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "runtime/cpu/cpu_device.h"
#include "tuner/format/loss_scaling.h"

namespace shakedown {
namespace {

// The sums hold this until their launch has run, which in a skipped conditional block it never
// does.
constexpr DigestSums kNotRun = {.squares = -1};

GradientDigest Total(std::span<const DigestSums> pieces) {
  DigestSums total{};
  for (const DigestSums& piece : pieces) total.Add(piece);
  GradientDigest digest{.norm = std::sqrt(total.squares)};
  for (const auto& parts : total.sketch) {
    digest.projections.push_back(std::reduce(parts.begin(), parts.end()));
    digest.sketch.insert(digest.sketch.end(), parts.begin(), parts.end());
  }
  return digest;
}

}  // namespace

GradientDigest DigestOf(const HostTensor& tensor, const ShardIndex& index) {
  std::vector<double> elements;
  VisitDType(tensor.type.dtype, [&](auto zero) {
    const auto stored = tensor.As<decltype(zero)>();
    elements.assign(stored.begin(), stored.end());
  });
  const int32_t armed = 1;
  DigestJob job{.data = reinterpret_cast<const std::byte*>(elements.data()),
                .dtype = DType::kFloat64,
                .elements = std::ssize(elements),
                .index = index,
                .armed = &armed};
  std::vector<DigestSums> sums(job.pieces());
  job.sums = sums.data();
  CpuDevice().BindDigest(job)();
  return Total(sums);
}

std::shared_ptr<std::byte> AllocateDigestSums(Device& device, int64_t count) {
  const std::vector<DigestSums> initial(count, kNotRun);
  const auto bytes = std::as_bytes(std::span(initial));
  std::shared_ptr<std::byte> memory = device.Allocate(kArenaAlignment + std::ssize(bytes));
  device.Write(memory.get() + kArenaAlignment, bytes);
  const int32_t armed = 0;
  device.Write(memory.get(), std::as_bytes(std::span(&armed, 1)));
  return memory;
}

std::optional<GradientDigest> ReadDigest(Device& device, const DigestJob& job) {
  std::vector<DigestSums> sums(job.pieces());
  device.Read(std::as_writable_bytes(std::span(sums)),
              reinterpret_cast<const std::byte*>(job.sums));
  if (!sums.empty() && sums[0].squares == kNotRun.squares) return std::nullopt;
  return Total(sums);
}

std::vector<std::pair<std::string, ValueId>> ParameterGradients(const Program& program) {
  std::unordered_map<std::string_view, ValueId> last_version;
  ForEachOp(program.ops, [&](const Op& op) {
    // Our update completes some gradients, and Paddle's may change them under the same name.
    // A fused loop may write two versions, in any order of its outputs.
    Values outputs = Flatten(op.outputs);
    std::ranges::sort(outputs);
    for (const ValueId value : outputs) {
      const std::string& variable = program.values[value].gradient_of;
      if (op.role == Role::kBackward) last_version[variable] = value;
      if (op.role == Role::kOptimize) last_version.emplace(variable, value);
    }
  });
  std::vector<std::pair<std::string, ValueId>> gradients;
  for (const State& state : program.state) {
    const auto gradient = last_version.find(state.name);
    if (state.is_parameter && !state.is_tied_copy && gradient != last_version.end())
      gradients.emplace_back(state.name, gradient->second);
  }
  return gradients;
}

StepDigest::StepDigest(const Program& program, const TrialContext& context, Device& device,
                       RankReport& report)
    : place_(context), device_(device), report_(report) {
  FindGradients(program);
  FindUpdated(program);
  AllocateSums();
  scales_loss_ = std::ranges::any_of(program.state, [&](const State& state) {
    return state.name == kGoodSteps && program.type(state.last()).dtype == DType::kFloat32;
  });
}

void StepDigest::FindGradients(const Program& program) {
  for (const auto& [parameter, gradient] : ParameterGradients(program)) {
    const std::string& name = program.name(gradient);
    const TensorType& type = program.type(gradient);
    if (place_.HasCopy(name) || !IsFloat(type.dtype)) continue;
    gradients_.push_back({parameter,
                          gradient,
                          {.dtype = type.dtype,
                           .elements = type.elements(),
                           .index = place_.IndexOf(name, type.elements())}});
  }
}

void StepDigest::FindUpdated(const Program& program) {
  std::unordered_set<std::string_view> tied_copies;
  for (const State& state : program.state) {
    if (state.is_tied_copy) tied_copies.insert(state.name);
  }
  std::unordered_set<std::string> written;
  ForEachOp(program.ops, [&](const Op& op) {
    const OpView view(program, op);
    if (!view.Is(Trait::kOptimizerUpdate) || tied_copies.contains(view.NameOf("Param"))) return;
    // A half-precision copy of the parameter is not among these.
    for (const Overwrite& updated : op.def->overwrites) written.insert(view.NameOf(updated.output));
  });
  for (const State& state : program.state) {
    const TensorType& type = program.type(state.last());
    if (!written.contains(state.name) || !IsFloat(type.dtype) || place_.HasLaterCopy(state.name))
      continue;
    updated_.push_back({.variable = state.name,
                        .job = {.dtype = type.dtype,
                                .elements = type.elements(),
                                .index = place_.IndexOf(state.name, type.elements())}});
  }
}

// Variables are digested one at a time, so they share their sums.
void StepDigest::AllocateSums() {
  int64_t count = DigestJob::kMostPieces;
  for (const Tensor& gradient : gradients_) count += gradient.job.pieces();
  memory_ = AllocateDigestSums(device_, count);

  const auto* const armed = reinterpret_cast<const int32_t*>(memory_.get());
  auto* sums = reinterpret_cast<DigestSums*>(memory_.get() + kArenaAlignment);
  for (Tensor& variable : updated_) {
    variable.job.armed = armed;
    variable.job.sums = sums;
  }
  sums += DigestJob::kMostPieces;
  for (Tensor& gradient : gradients_) {
    gradient.job.armed = armed;
    gradient.job.sums = std::exchange(sums, sums + gradient.job.pieces());
  }
}

std::vector<Probe> StepDigest::probes() const {
  std::vector<Probe> probes;
  for (const Tensor& gradient : gradients_) {
    probes.push_back({gradient.value, [&](ByteRange bytes) {
                        DigestJob job = gradient.job;
                        job.data = bytes.data();
                        return device_.BindDigest(job);
                      }});
  }
  return probes;
}

void StepDigest::Arm(bool armed) {
  const int32_t flag = armed ? 1 : 0;
  device_.Write(memory_.get(), std::as_bytes(std::span(&flag, 1)));
}

bool StepDigest::Overflowed(const Executor& executor) const {
  return scales_loss_ && executor.ReadState(kGoodSteps).As<float>()[0] == 0;
}

GradientDigest StepDigest::DigestNow(const Tensor& tensor, const Executor& executor) const {
  DigestJob job = tensor.job;
  job.data = executor.StateBytes(tensor.variable).data();
  device_.BindDigest(job)();
  return *ReadDigest(device_, job);
}

void StepDigest::BeforeStep(int64_t step, const Executor& executor) {
  if (step == 0) {
    // A step that overflows changes none of the variables, so this also serves the later ones.
    Arm(true);
    for (Tensor& variable : updated_) variable.before = DigestNow(variable, executor);
    return;
  }
  if (done_ || Overflowed(executor)) return;
  done_ = true;
  report_.update.step = step - 1;
  for (const Tensor& gradient : gradients_) {
    if (const std::optional<GradientDigest> digest = ReadDigest(device_, gradient.job))
      report_.digest[gradient.variable] = *digest;
  }
  for (const Tensor& variable : updated_) {
    GradientDigest change = DigestNow(variable, executor);
    std::ranges::transform(change.sketch, variable.before.sketch, change.sketch.begin(),
                           std::minus());
    change.projections.clear();
    report_.update.variables[variable.variable] = std::move(change);
  }
  Arm(false);
}

}  // namespace shakedown
