#include "ops/constant/constant.h"

#include "ops/constant/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// Repeats 16 bytes, which hold one element over and over.
struct Fill {
  std::array<uint8_t, 16> pattern;
  uint8_t* out;
  int64_t bytes;

  __device__ void operator()() const {
    uint4 word;
    memcpy(&word, &pattern, sizeof(word));
    const int64_t words = bytes / 16;
    ForEach(words, [&](int64_t i) { reinterpret_cast<uint4*>(out)[i] = word; });
    ForEach(bytes % 16, [&](int64_t i) { out[words * 16 + i] = pattern[i]; });
  }
};

Launch BindFill(const Binding& op) {
  const HostTensor element = ConstantElements(op, op.Type("Out").dtype);
  Fill fill{{}, op.Data<uint8_t>("Out"), op.Type("Out").bytes()};
  for (size_t i = 0; i < fill.pattern.size(); ++i) {
    fill.pattern[i] = element.As<uint8_t>()[i % element.bytes.size()];
  }
  return BindPacks<16>(op, fill, fill.bytes);
}

Launch BindListed(const Binding& op) {
  op.device().Write(op.storage(), ConstantElements(op, op.Type("Out").dtype).bytes);
  return op.device().BindCopy(op.Data<std::byte>("Out"), op.storage(), op.Type("Out").bytes());
}

}  // namespace

void AddConstants(KernelRegistry& kernels) {
  for (const char* name :
       {"fill_constant", "fill_any_like", "fill_constant_batch_size_like", "size"}) {
    kernels.Add(name, {BindFill});
  }
  for (const char* name : {"assign_value", "range", "shape"}) {
    kernels.Add(name, {.bind = BindListed,
                       .storage = [](const OpView& op) { return op.Type("Out").bytes(); }});
  }
}

}  // namespace shakedown::cuda
