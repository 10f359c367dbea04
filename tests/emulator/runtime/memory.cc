#include "tests/emulator/runtime/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iterator>
#include <string_view>

#include "tests/emulator/runtime/api.h"

namespace emulator::runtime {
namespace {

// Device memory has the lower half of the range, and pinned memory the upper.
constexpr size_t kHalf = kAddressSpaceBytes / 2;

// With huge pages, changing the protection of a gigabyte takes microseconds.
constexpr size_t kHugePage = size_t{2} << 20;

// A multiple of any ordinary page size.
constexpr size_t kPage = size_t{64} << 10;

// Enough to catch stale pointers, without making AddressSanitizer shadow every freed arena.
constexpr size_t kPoisonedAfterFree = size_t{1} << 20;

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

struct sigaction previous_handler;

void OnFault(int signal, siginfo_t* info, void* context) {
  if (KindOf(info->si_addr) == MemoryKind::kDevice) {
    constexpr std::string_view kMessage = "emulator: the host touched device memory\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    std::abort();
  }
  if ((previous_handler.sa_flags & SA_SIGINFO) != 0) {
    previous_handler.sa_sigaction(signal, info, context);
  } else {
    sigaction(signal, &previous_handler, nullptr);
    raise(signal);
  }
}

struct Memory {
  Memory() {
    char* reserved = Reserve(kAddressSpaceBytes + kHugePage, PROT_NONE);
    base = reserved + (-reinterpret_cast<uintptr_t>(reserved) % kHugePage);
    madvise(base, kHalf, MADV_HUGEPAGE);
    Protect(kHalf, kAddressSpaceBytes, PROT_READ | PROT_WRITE);
    struct sigaction handler {};
    handler.sa_sigaction = OnFault;
    handler.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &handler, &previous_handler);
  }

  void Protect(size_t begin, size_t end, int protection) const {
    if (mprotect(base + begin, end - begin, protection) != 0) Violation("mprotect failed");
  }

  void ProtectDevice(int protection) const {
    Protect(0, RoundUp(device_top, kHugePage), protection);
  }

  char* base;
  size_t device_top = 0;
  size_t pinned_top = 0;
  int openings = 0;
  std::map<const char*, Allocation> allocations;
};

// Where a range is, for a report.
std::string Locate(const void* data, size_t bytes) {
  const std::string range = std::to_string(bytes) + " bytes ";
  if (data == nullptr) return range + "at a null pointer";
  if (KindOf(data) == MemoryKind::kPageable) return range + "of pageable host memory";
  const auto& allocations = Global<Memory>().allocations;
  const char* at = static_cast<const char*>(data);
  const auto next = allocations.upper_bound(at + kAllocationAlignment);
  if (next == allocations.begin()) return range + "outside any live allocation";
  const Allocation& near = std::prev(next)->second;
  return range + "outside any live allocation, at offset " + std::to_string(at - near.data) +
         " from one of " + std::to_string(near.bytes) + " bytes";
}

void Declare(const void* data, size_t bytes, Access access) {
  if (bytes == 0) return;
  const std::lock_guard lock(Mutex());
  Allocation& allocation = RequireAccessible(data, bytes, access);
  const size_t offset = static_cast<const char*>(data) - allocation.data;
  allocation.history.Record(*RunningTask(), access, offset, offset + bytes);
}

}  // namespace

char* Reserve(size_t bytes, int protection) {
  void* data = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) Violation("cannot reserve " + std::to_string(bytes) + " bytes");
  return static_cast<char*>(data);
}

char* AddressSpace() { return Global<Memory>().base; }

MemoryKind KindOf(const void* data) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(AddressSpace());
  if (offset >= kAddressSpaceBytes) return MemoryKind::kPageable;
  return offset < kHalf ? MemoryKind::kDevice : MemoryKind::kPinned;
}

void* Allocate(size_t bytes, int device) {
  Memory& memory = Global<Memory>();
  const bool pinned = device == kAnyDevice;
  size_t& top = pinned ? memory.pinned_top : memory.device_top;
  // Leaves a gap on both sides, and gives no more alignment than is promised.
  constexpr size_t kGap = 17 * kAllocationAlignment;
  const size_t span = RoundUp(bytes + 2 * kGap, kPage);
  if (bytes > kHalf || span > kHalf - top) return nullptr;
  char* start = memory.base + (pinned ? kHalf : 0) + top;
  top += span;
  const OpenDeviceMemory open;
  std::memset(start, 0xFF, span);
  char* data = start + kGap;
  ASAN_POISON_MEMORY_REGION(start, kGap);
  ASAN_POISON_MEMORY_REGION(data + bytes, span - kGap - bytes);
  memory.allocations.emplace(data, Allocation{data, bytes, device});
  return data;
}

void Release(const Allocation& allocation) {
  char* data = allocation.data;
  const size_t gap = reinterpret_cast<uintptr_t>(data) % kPage;
  madvise(data - gap, RoundUp(gap + allocation.bytes, kPage), MADV_DONTNEED);
  [[maybe_unused]] const size_t poisoned = std::min(allocation.bytes, kPoisonedAfterFree);
  ASAN_POISON_MEMORY_REGION(data, poisoned);
  Global<Memory>().allocations.erase(data);
}

Allocation* FindAllocation(const void* data, size_t bytes) {
  auto& allocations = Global<Memory>().allocations;
  const char* at = static_cast<const char*>(data);
  const auto next = allocations.upper_bound(at);
  if (next == allocations.begin()) return nullptr;
  Allocation& allocation = std::prev(next)->second;
  const size_t offset = at - allocation.data;
  return offset < allocation.bytes && bytes <= allocation.bytes - offset ? &allocation : nullptr;
}

Allocation& RequireAccessible(const void* data, size_t bytes, Access access) {
  if (RunningTask() == nullptr) Violation("an access was declared outside work");
  const Work& work = *RunningTask()->work;
  Allocation* allocation = FindAllocation(data, bytes);
  if (allocation == nullptr) Violation(*work.name + " " + Verb(access) + " " + Locate(data, bytes));
  if (work.device != kAnyDevice && allocation->device != kAnyDevice &&
      work.device != allocation->device) {
    Violation(*work.name + " " + Verb(access) + " the memory of another device");
  }
  return *allocation;
}

OpenDeviceMemory::OpenDeviceMemory() {
  ++Global<Memory>().openings;
  Global<Memory>().ProtectDevice(PROT_READ | PROT_WRITE);
}

OpenDeviceMemory::~OpenDeviceMemory() {
  if (--Global<Memory>().openings == 0) Global<Memory>().ProtectDevice(PROT_NONE);
}

}  // namespace emulator::runtime

namespace emulator {

void Reads(const void* data, size_t bytes) {
  runtime::Declare(data, bytes, runtime::Access::kRead);
}

void Writes(void* data, size_t bytes) { runtime::Declare(data, bytes, runtime::Access::kWrite); }

void RequireDeviceMemory(const void* data, size_t bytes, size_t alignment,
                         const std::string& what) {
  if (bytes == 0) return;
  const std::lock_guard lock(runtime::Mutex());
  if (runtime::KindOf(data) == runtime::MemoryKind::kPinned) {
    Violation(what + " is pinned host memory, not device memory");
  }
  if (runtime::FindAllocation(data, bytes) == nullptr) {
    Violation(what + " is not device memory: " + runtime::Locate(data, bytes));
  }
  if (alignment > 1 && reinterpret_cast<uintptr_t>(data) % alignment != 0) {
    Violation(what + " is not aligned to " + std::to_string(alignment) + " bytes");
  }
}

}  // namespace emulator
