#include "tests/support/allocations.h"

#include <dlfcn.h>

#include <atomic>
#include <cerrno>
#include <cstddef>

namespace {

std::atomic<int64_t> count;
std::atomic<bool> inside_onednn;

[[maybe_unused]] void Note() { count += inside_onednn ? 0 : 1; }

}  // namespace

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kCounting = false;
#else
constexpr bool kCounting = true;

// These replace the C library's functions for the whole process, operator new included.
// NOLINTBEGIN(readability-*)
extern "C" {

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t items, size_t bytes);
void* __libc_realloc(void* old, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) noexcept {
  Note();
  return __libc_malloc(bytes);
}

void* calloc(size_t items, size_t bytes) noexcept {
  Note();
  return __libc_calloc(items, bytes);
}

void* realloc(void* old, size_t bytes) noexcept {
  Note();
  return __libc_realloc(old, bytes);
}

void* memalign(size_t alignment, size_t bytes) noexcept {
  Note();
  return __libc_memalign(alignment, bytes);
}

void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }

int posix_memalign(void** out, size_t alignment, size_t bytes) noexcept {
  *out = memalign(alignment, bytes);
  return *out == nullptr ? ENOMEM : 0;
}

int dnnl_primitive_execute(const void* primitive, void* stream, int size, const void* arguments) {
  static const auto real = reinterpret_cast<decltype(&dnnl_primitive_execute)>(
      dlsym(RTLD_NEXT, "dnnl_primitive_execute"));
  inside_onednn = true;
  const int status = real(primitive, stream, size, arguments);
  inside_onednn = false;
  return status;
}
}
// NOLINTEND(readability-*)
#endif

namespace shakedown {

bool CanCountAllocations() { return kCounting; }

int64_t CountAllocations(const std::function<void()>& work) {
  count = 0;
  work();
  return count;
}

}  // namespace shakedown
