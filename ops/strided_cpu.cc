#include "ops/strided_cpu.h"

#include <cstring>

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

Strides StridesOf(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (auto i = std::ssize(shape) - 1; i >= 0; stride *= shape[i--]) {
    strides[i] = shape[i] == 1 ? 0 : stride;
  }
  return strides;
}

StridedLoop::StridedLoop(const Shape& shape, const std::vector<Strides>& operands)
    : elements_(Elements(shape)) {
  for (auto dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    Offsets strides{};
    bool merges = rank_ > 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      strides[i] = operands[i][dim];
      merges = merges && strides[i] == strides_[rank_ - 1][i] * sizes_[rank_ - 1];
    }
    if (merges) {
      sizes_[rank_ - 1] *= shape[dim];
    } else {
      sizes_[rank_] = shape[dim];
      strides_[rank_++] = strides;
    }
  }
}

Launch BindStridedCopy(const TensorType& type, const Region& to, const Region& from) {
  const StridedLoop loop(type.shape, {to.strides, from.strides});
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

Launch InSequence(std::vector<Launch> launches) {
  return [launches = std::move(launches)] {
    for (const Launch& launch : launches) launch();
  };
}

}  // namespace shakedown
