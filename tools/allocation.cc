// The programs' operator new. mimalloc's own aborts when memory runs out, and Linux grants more
// memory than it has and then kills the process. This one throws std::bad_alloc in both cases.

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "runtime/host_limits.h"

namespace {

constexpr int64_t kMebibyte = 1 << 20;

// How much this thread may allocate before it asks the kernel again what is free. Asking takes as
// long as touching a mebibyte or two.
thread_local int64_t allowance = 16 * kMebibyte;

[[gnu::noinline]] void RenewAllowance(size_t size) {
  // For reporting the failure, and for what other threads have been allowed.
  constexpr int64_t kReserve = 16 * kMebibyte;
  const int saved_errno = errno;
  // Asking allocates too, and so does whoever catches the exception.
  allowance = 2 * kMebibyte;
  const int64_t free = shakedown::BytesBeforeOomKill() - kReserve;
  errno = saved_errno;
  if (free < 0 || size > static_cast<size_t>(free)) throw std::bad_alloc();
  allowance = std::clamp((free - static_cast<int64_t>(size)) / 32, kMebibyte, 256 * kMebibyte);
}

void Charge(size_t size) {
  if (size > static_cast<size_t>(allowance)) return RenewAllowance(size);
  allowance -= static_cast<int64_t>(size);
}

}  // namespace

void* operator new(size_t size) {
  Charge(size);
  void* const memory = std::malloc(std::max<size_t>(size, 1));
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void* operator new(size_t size, std::align_val_t alignment) {
  Charge(size);
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(static_cast<size_t>(alignment), sizeof(void*)),
                     std::max<size_t>(size, 1)) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

void* operator new[](size_t size) { return operator new(size); }
void* operator new[](size_t size, std::align_val_t alignment) {
  return operator new(size, alignment);
}

// The other forms are mimalloc's, and also work on what malloc returns.
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t /*size*/) noexcept { std::free(memory); }
