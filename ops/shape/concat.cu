#include "ops/common/axis.h"
#include "ops/shape/concat.h"
#include "ops/shape/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// Copies between some parts and their places in whole tensors. It counts in words.
template <typename Element>
struct CopyParts {
  struct Part {
    Element* own;
    Element* in_whole;
    int64_t width;
    int64_t stride;
    // The words of all earlier parts.
    int64_t first;
  };

  bool joins;
  int count;
  int64_t words;
  Part parts[kPartsInOneLaunch];

  __device__ void operator()() const {
    ForEach(words, [&](int64_t index) {
      int found = 0;
      for (int step = 64; step > 0; step /= 2) {
        if (found + step < count && parts[found + step].first <= index) found += step;
      }
      const Part& part = parts[found];
      const int64_t at = index - part.first;
      Element& in_whole = part.in_whole[at + at / part.width * (part.stride - part.width)];
      if (joins) {
        in_whole = part.own[at];
      } else {
        part.own[at] = in_whole;
      }
    });
  }
};
static_assert(kPartsInOneLaunch <= 128, "the binary search starts at 64");

template <typename Element>
Launch BindPartsOf(const Binding& op, const PartSlots& slots,
                   const std::vector<PartPlace>& places) {
  constexpr int64_t kBytes = sizeof(Element);
  std::vector<Launch> launches;
  for (int i = 0; i < std::ssize(places);) {
    CopyParts<Element> body{slots.joins};
    for (; body.count < kPartsInOneLaunch && i < std::ssize(places); ++i) {
      const PartPlace& place = places[i];
      body.parts[body.count++] = {
          op.Data<Element>(slots.parts, i),
          op.Data<Element>(slots.whole, place.whole) + place.offset / kBytes, place.width / kBytes,
          place.stride / kBytes, body.words};
      body.words += place.rows * place.width / kBytes;
    }
    launches.push_back(BindThreads(Gpu::Of(op), body, body.words));
  }
  return InSequence(std::move(launches));
}

Launch BindParts(const Binding& op, const PartSlots& slots) {
  const std::vector<PartPlace> places = PlacesOfParts(op, slots);
  // The widest word that every address and row is a multiple of.
  uintptr_t bits = 0;
  for (int i = 0; const PartPlace& place : places) {
    bits |= reinterpret_cast<uintptr_t>(op.Data<std::byte>(slots.whole, place.whole)) |
            reinterpret_cast<uintptr_t>(op.Data<std::byte>(slots.parts, i++)) | place.width;
  }
  const auto bind = bits % 2 != 0    ? BindPartsOf<Word<1>>
                    : bits % 4 != 0  ? BindPartsOf<Word<2>>
                    : bits % 8 != 0  ? BindPartsOf<Word<4>>
                    : bits % 16 != 0 ? BindPartsOf<Word<8>>
                                     : BindPartsOf<Word<16>>;
  return bind(op, slots, places);
}

}  // namespace

void AddConcat(KernelRegistry& kernels) {
  for (const PartSlots& slots : kOpsWithParts)
    kernels.Add(slots.op, {[slots](const Binding& op) { return BindParts(op, slots); }});
}

}  // namespace shakedown::cuda
