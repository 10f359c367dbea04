// Reports fallbacks from a vendor library. Each function records that the op runs our own kernel in
// place of the library's, and returns an empty launch. A reason should name shapes and not
// variables, so that a model's repeated layers share one entry.

#pragma once

#include <algorithm>
#include <string>

#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

inline Launch FallBack(const Binding& op, const char* library, std::string reason, bool expected) {
  Gpu& gpu = Gpu::Of(op);
  Fallback fallback{op.def().name, library, std::move(reason), expected};
  if (std::ranges::count(gpu.Fallbacks(), fallback) == 0) gpu.AddFallback(std::move(fallback));
  return {};
}

// The library was asked, and has no kernel for the op.
inline Launch RefusedBy(const char* library, const Binding& op, std::string reason) {
  return FallBack(op, library, std::move(reason), false);
}

// The library is never asked for such an op.
inline Launch NotMeantFor(const char* library, const Binding& op, std::string reason) {
  return FallBack(op, library, std::move(reason), true);
}

inline Launch TurnedOff(const char* library, const Binding& op) {
  return NotMeantFor(library, op, "--plain_kernels was given");
}

}  // namespace shakedown::cuda
