// Runs the loops of CPU kernels on a pool of OpenMP threads. A loop returns once all of its threads
// have finished, and its body must not throw.

#pragma once

#include <cstdint>

namespace shakedown {

// The cores that this process may run on.
int AvailableCores();

// The threads that CPU kernels use. Workspace sizes depend on it, so set it before planning.
void SetThreadCount(int threads);
int ThreadCount();
// Inside ParallelFor, which of them this is.
int ThreadIndex();

// Elements of simple work below which another thread costs more than it saves.
constexpr int64_t kParallelGrain = 16384;

// The grain for items that each cover `elements` elements.
constexpr int64_t GrainFor(int64_t elements) { return (kParallelGrain + elements - 1) / elements; }

using RangeCallback = void (*)(const void* body, int64_t begin, int64_t end);
void RunInParallel(int64_t count, int64_t grain, const void* body, RangeCallback callback);

// Calls body(begin, end) on one contiguous share of [0, count) for each thread, using only as many
// threads as get `grain` items.
template <typename Body>
void ParallelFor(int64_t count, int64_t grain, const Body& body) {
  RunInParallel(count, grain, &body, [](const void* erased, int64_t begin, int64_t end) {
    (*static_cast<const Body*>(erased))(begin, end);
  });
}

}  // namespace shakedown
