#include <cstring>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/strided_loop.h"

namespace shakedown {
namespace {

template <typename Word>
Launch BindCopyOf(const StridedLoop& loop, std::byte* to, const std::byte* from) {
  return [=] {
    const int64_t to_step = loop.steps()[0];
    const int64_t from_step = loop.steps()[1];
    loop.ForRuns([&](const StridedLoop::Offsets& offsets, int64_t count) {
      Word* out = reinterpret_cast<Word*>(to) + offsets[0];
      const Word* in = reinterpret_cast<const Word*>(from) + offsets[1];
      if (to_step == 1 && from_step == 1) {
        std::memcpy(out, in, count * sizeof(Word));
      } else if (to_step == 1 && from_step == 0) {
        const Word word = *in;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) out[i] = word;
      } else {
        for (int64_t i = 0; i < count; ++i) out[i * to_step] = in[i * from_step];
      }
    });
  };
}

}  // namespace

Launch CpuDevice::BindStridedCopy(const TensorType& type, const Region& to, const Region& from) {
  const StridedLoop loop(StridedShape(type.shape, {to.strides, from.strides}));
  switch (SizeOf(type.dtype)) {
    case 1:
      return BindCopyOf<uint8_t>(loop, to.data, from.data);
    case 2:
      return BindCopyOf<uint16_t>(loop, to.data, from.data);
    case 4:
      return BindCopyOf<uint32_t>(loop, to.data, from.data);
    default:
      return BindCopyOf<uint64_t>(loop, to.data, from.data);
  }
}

}  // namespace shakedown
