#include "tests/support/allocations.h"

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {

std::atomic<int64_t> count;
std::atomic<int64_t> largest;

[[maybe_unused]] void Note(size_t bytes) {
  ++count;
  if (static_cast<int64_t>(bytes) > largest) largest = static_cast<int64_t>(bytes);
}

}  // namespace

#ifdef __SANITIZE_ADDRESS__
constexpr bool kCounting = false;
#else
constexpr bool kCounting = true;

// These replace the C library's functions for the whole process, operator new and oneDNN included.
// NOLINTBEGIN(readability-*)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t items, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  Note(bytes);
  return __libc_malloc(bytes);
}

void* calloc(size_t items, size_t bytes) noexcept {
  Note(items * bytes);
  return __libc_calloc(items, bytes);
}

void* realloc(void* old, size_t bytes) noexcept {
  Note(bytes);
  return __libc_realloc(old, bytes);
}

void* memalign(size_t alignment, size_t bytes) noexcept {
  Note(bytes);
  return __libc_memalign(alignment, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }

int posix_memalign(void** out, size_t alignment, size_t bytes) noexcept {
  *out = memalign(alignment, bytes);
  return *out == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND(readability-*)
#endif

namespace shakedown {

bool CanCountAllocations() { return kCounting; }

Allocations CountAllocations(const std::function<void()>& work) {
  count = 0;
  largest = 0;
  work();
  return {count, largest};
}

}  // namespace shakedown
