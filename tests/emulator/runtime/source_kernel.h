// Put ahead of a source that was given to NVRTC, this lets a host compiler build it. Such a
// source includes nothing, and neither does this, so that a kernel builds in a fraction of a
// second.

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
#define __global__
#define __shared__ static thread_local
#define __launch_bounds__(...)

struct uint3 {
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
extern "C" const uint3 threadIdx, blockIdx, blockDim, gridDim;

// As in kernel_interface.h.
namespace emulator::runtime {
enum class ShuffleMode { kIndex, kUp, kDown, kXor };
unsigned long Shuffle(unsigned mask, unsigned long value, ShuffleMode mode, unsigned operand,
                      int width);
int BlockBarrier(bool predicate, int line);
}  // namespace emulator::runtime

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::runtime::BlockBarrier(false, line);
}
inline float __shfl_xor_sync(unsigned mask, float value, int bits) {
  using emulator::runtime::ShuffleMode;
  return __uint_as_float(Shuffle(mask, __float_as_uint(value), ShuffleMode::kXor, bits, 32));
}
inline void __stwb(uint4* data, uint4 value) { *data = value; }
inline float __fdividef(float x, float y) {
  return __builtin_fabsf(y) > 0x1p126f ? x * 0 / y : x / y;
}
inline float rsqrtf(float x) { return 1 / __builtin_sqrtf(x); }
#define __expf __builtin_expf
#define expf __builtin_expf
#define logf __builtin_logf
#define tanhf __builtin_tanhf
#define erff __builtin_erff
#define sqrtf __builtin_sqrtf
#define fabsf __builtin_fabsf
#define copysignf __builtin_copysignf
// NOLINTEND(readability-identifier-naming)

// What PTX's cvt does in the source.
inline unsigned short BFloat16BitsOf(float x) {
  const unsigned bits = __float_as_uint(x);
  return __builtin_isnan(x) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
inline unsigned short Float16BitsOf(float x) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(x));
}
inline float FloatOfFloat16Bits(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

// The library's thread-local block is its shared memory, and this marks where that is.
inline thread_local char emulator_marker;

template <typename Arguments>
constexpr unsigned long EmulatorBytesOf(void (*)(Arguments)) {
  return sizeof(Arguments);
}

template <typename Arguments>
void EmulatorCall(void (*kernel)(Arguments), const void* arguments) {
  kernel(*static_cast<const Arguments*>(arguments));
}

#define EMULATOR_EXPORT(kernel)                                                           \
  extern "C" unsigned long EmulatorBytes() { return EmulatorBytesOf(kernel); }            \
  extern "C" void EmulatorRun(const void* arguments) { EmulatorCall(kernel, arguments); } \
  extern "C" void* EmulatorMarker() { return &emulator_marker; }
