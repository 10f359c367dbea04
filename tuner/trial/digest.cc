#include "tuner/trial/digest.h"

#include <algorithm>
#include <cmath>

#include "graph/narrow_float.h"
#include "runtime/cpu/random_fill.h"

namespace shakedown {

GradientDigest DigestOf(const HostTensor& gradient) {
  constexpr int kProjections = 4;
  GradientDigest digest{.projections = std::vector<double>(kProjections)};
  VisitDType(gradient.type.dtype, [&](auto zero) {
    const auto elements = gradient.As<decltype(zero)>();
    for (const double element : elements) digest.norm += element * element;
    std::array<float, 4096> direction{};
    for (int i = 0; i < kProjections; ++i) {
      for (size_t first = 0; first < elements.size(); first += direction.size()) {
        const auto part =
            std::span(direction).first(std::min(direction.size(), elements.size() - first));
        // Other ranks' parts are zeros here.
        if (std::ranges::count(elements.subspan(first, part.size()), 0) == std::ssize(part))
          continue;
        FillUniform(MakeRandomKey(0, i, kDigestStep), static_cast<int64_t>(first), -1, 1, part);
        for (size_t j = 0; j < part.size(); ++j) {
          digest.projections[i] += static_cast<double>(elements[first + j]) * part[j];
        }
      }
    }
  });
  digest.norm = std::sqrt(digest.norm);
  return digest;
}

DigestTaker::DigestTaker(const Program& program, const TrialContext& context, Digest& digest)
    : place_(context), digest_(digest) {
  std::unordered_map<std::string_view, ValueId> last_version;
  ForEachOp(program.ops, [&](const Op& op) {
    // Our update completes some gradients, and Paddle's may change them under the same name.
    for (const ValueId value : Flatten(op.outputs)) {
      if (op.role == Role::kBackward) last_version[program.name(value)] = value;
      if (op.role == Role::kOptimize) last_version.emplace(program.name(value), value);
    }
  });
  for (const State& state : program.state) {
    const auto gradient = last_version.find(GradName(state.name));
    if (place_.HasCopy(GradName(state.name)) ||
        std::ranges::count(context.borrowed, state.name) > 0)
      continue;
    if (state.is_parameter && gradient != last_version.end())
      parameter_of_[gradient->second] = state.name;
  }
}

void DigestTaker::AfterOp(const BoundProgram& program, const Op& op) {
  for (const ValueId value : Flatten(op.outputs)) {
    const auto parameter = parameter_of_.find(value);
    if (parameter != parameter_of_.end())
      digest_[parameter->second] =
          DigestOf(place_.Term(GradName(parameter->second), Widened(program.Read(value))));
  }
}

}  // namespace shakedown
