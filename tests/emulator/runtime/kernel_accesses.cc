#include "tests/emulator/runtime/kernel_accesses.h"

#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/block.h"
#include "tests/emulator/runtime/memory.h"
#include "tests/emulator/runtime/shared_memory.h"

namespace emulator::runtime {
namespace {

constexpr size_t kGranule = kAllocationAlignment;

// A granule's mark has the bit of each Access made to it, and again, shifted, if the granule lies
// wholly inside its allocation. Further accesses of that kind then need no check.
constexpr int kInsideShift = 2;

struct AccessState {
  bool running;
  char* space;
  char* private_memory;
  SharedMemory shared;
  uint8_t* marks;
} state;

struct Touched {
  std::vector<size_t> granules;
};

size_t Distance(const void* base, const void* data) {
  return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(base);
}

void CheckGlobalAccess(const void* data, size_t bytes, Access access) {
  const Allocation& allocation = RequireAccessible(data, bytes, access);
  const size_t limit = Distance(state.space, allocation.data) + allocation.bytes;
  const size_t offset = Distance(state.space, data);
  const auto bit = static_cast<uint8_t>(access);
  for (size_t granule = offset / kGranule; granule * kGranule < offset + bytes; ++granule) {
    uint8_t& mark = state.marks[granule];
    if (mark == 0) Global<Touched>().granules.push_back(granule);
    mark |= (granule + 1) * kGranule <= limit ? bit | bit << kInsideShift : bit;
  }
}

[[noreturn]] void Misaligned(size_t alignment) {
  KernelViolation("makes a misaligned access, which needs a multiple of " +
                  std::to_string(alignment) + " bytes");
}

[[gnu::noinline]] void CheckFully(const void* data, size_t bytes, size_t alignment, Access access,
                                  bool atomic) {
  if (!state.running || bytes == 0) return;
  if ((Distance(nullptr, data) & (alignment - 1)) != 0) Misaligned(alignment);
  if (const size_t offset = Distance(state.shared.data, data); offset < state.shared.bytes) {
    CheckSharedAccess(offset, bytes, access, atomic);
  } else if (Distance(state.space, data) < kAddressSpaceBytes || !IsKernelStatic(data)) {
    CheckGlobalAccess(data, bytes, access);
  }
}

// The path of nearly every load and store.
[[gnu::always_inline]] inline void Check(const void* data, size_t bytes, size_t alignment,
                                         Access access, bool atomic = false) {
  if (Distance(state.private_memory, data) < kPrivateBytes) return;
  const size_t offset = Distance(state.space, data);
  if (offset < kAddressSpaceBytes && state.running && offset % alignment == 0 &&
      (bytes == alignment || offset % kGranule + bytes <= kGranule) &&
      (state.marks[offset / kGranule] >> kInsideShift & static_cast<uint8_t>(access)) != 0) {
    return;
  }
  CheckFully(data, bytes, alignment, access, atomic);
}

void DeclareRuns(const std::vector<size_t>& granules, Access access) {
  const auto has = [&](size_t i) {
    return (state.marks[granules[i]] & static_cast<uint8_t>(access)) != 0;
  };
  for (size_t first = 0, end = 1; first < granules.size(); first = end++) {
    if (!has(first)) continue;
    while (end < granules.size() && granules[end] == granules[end - 1] + 1 && has(end)) ++end;
    // Allocations have gaps between them, so a run lies in just one.
    const char* data = state.space + granules[first] * kGranule;
    Allocation& allocation = RequireAccessible(data, 1, access);
    const size_t offset = data - allocation.data;
    allocation.history.Record(*RunningTask(), access, offset, offset + (end - first) * kGranule);
  }
}

}  // namespace

void BeginKernelAccesses(const SharedMemory& shared) {
  static char* const marks = Reserve(kAddressSpaceBytes / kGranule, PROT_READ | PROT_WRITE);
  state = {true, AddressSpace(), PrivateMemory(), shared, reinterpret_cast<uint8_t*>(marks)};
}

void EndKernelAccesses() {
  state.running = false;
  std::vector<size_t>& granules = Global<Touched>().granules;
  std::ranges::sort(granules);
  DeclareRuns(granules, Access::kRead);
  DeclareRuns(granules, Access::kWrite);
  for (const size_t granule : granules) state.marks[granule] = 0;
  granules.clear();
}

void CheckAtomic(void* data, size_t bytes) {
#ifndef EMULATOR_ACCESS_HOOKS
  // Without the plain writes in its history, shared memory would seem to need poisoning.
  if (Distance(state.shared.data, data) < state.shared.bytes) return;
#endif
  Check(data, bytes, bytes, Access::kWrite, true);
}

#ifdef EMULATOR_ACCESS_HOOKS
// What -fsanitize=thread and -fsanitize=alignment call. Neither's own library is linked.
extern "C" {

void __tsan_init() {}
void __tsan_vptr_update(void* /*object*/, void* /*table*/) {}

void __tsan_read1(void* data) { Check(data, 1, 1, Access::kRead); }
void __tsan_read2(void* data) { Check(data, 2, 2, Access::kRead); }
void __tsan_read4(void* data) { Check(data, 4, 4, Access::kRead); }
void __tsan_read8(void* data) { Check(data, 8, 8, Access::kRead); }
void __tsan_write1(void* data) { Check(data, 1, 1, Access::kWrite); }
void __tsan_write2(void* data) { Check(data, 2, 2, Access::kWrite); }
void __tsan_write4(void* data) { Check(data, 4, 4, Access::kWrite); }
void __tsan_write8(void* data) { Check(data, 8, 8, Access::kWrite); }

// GCC also calls these two for a pair of 8-byte members.
void __tsan_read16(void* data) { Check(data, 16, 8, Access::kRead); }
void __tsan_write16(void* data) { Check(data, 16, 8, Access::kWrite); }

void __tsan_read_range(void* data, size_t bytes) { Check(data, bytes, 1, Access::kRead); }
void __tsan_write_range(void* data, size_t bytes) { Check(data, bytes, 1, Access::kWrite); }

// The optimiser splits a vector access before the hooks above are placed. This check is placed
// earlier, while the type's alignment is still known.
struct TypeMismatch {
  const char* file;
  uint32_t line;
  uint32_t column;
  const void* type;
  uint8_t log_alignment;
};

void __ubsan_handle_type_mismatch_v1(const TypeMismatch* mismatch, void* /*data*/) {
  if (!state.running) return;
  KernelViolation("makes a misaligned access at " + std::string(mismatch->file) + ":" +
                  std::to_string(mismatch->line) + ", which needs a multiple of " +
                  std::to_string(1 << mismatch->log_alignment) + " bytes");
}

}  // extern "C"
#endif

}  // namespace emulator::runtime
