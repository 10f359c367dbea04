#include "ops/common/axis.h"
#include "ops/shape/concat.h"
#include "ops/shape/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// Copies between some neighbouring parts and their columns of the whole tensor. It counts in words.
template <typename Element>
struct CopyParts {
  Element* whole;
  int64_t rows;
  int64_t row_stride;
  bool joins;
  Element* parts[kPartsInOneLaunch];
  // Part i has the columns [starts[i], starts[i + 1]), and all of them have `columns`.
  int64_t starts[kPartsInOneLaunch + 1];
  int64_t columns;

  __device__ void operator()() const {
    ForEach(rows * columns, [&](int64_t index) {
      const int64_t row = rows == 1 ? 0 : index / columns;
      const int64_t column = index - row * columns;
      int part = 0;
      while (starts[part + 1] <= column) ++part;
      Element& in_whole = whole[row * row_stride + column];
      Element& in_part =
          parts[part][row * (starts[part + 1] - starts[part]) + column - starts[part]];
      if (joins) {
        in_whole = in_part;
      } else {
        in_part = in_whole;
      }
    });
  }
};

template <typename Element>
Launch BindPartsOf(const Binding& op, const PartSlots& slots, int64_t rows) {
  const auto words_in_row = [&](const TensorType& type) {
    return type.bytes() / rows / int64_t{sizeof(Element)};
  };
  std::vector<Launch> launches;
  auto* whole = op.Data<Element>(slots.whole);
  for (int first = 0; first < op.Count(slots.parts); first += kPartsInOneLaunch) {
    CopyParts<Element> body{whole, rows, words_in_row(op.Type(slots.whole)), slots.joins};
    for (int i = 0; i < kPartsInOneLaunch && first + i < op.Count(slots.parts); ++i) {
      body.parts[i] = op.Data<Element>(slots.parts, first + i);
      body.columns = body.starts[i + 1] =
          body.starts[i] + words_in_row(op.Type(slots.parts, first + i));
    }
    launches.push_back(BindThreads(Gpu::Of(op), body, rows * body.columns));
    whole += body.columns;
  }
  return InSequence(std::move(launches));
}

Launch BindParts(const Binding& op, const PartSlots& slots) {
  const int64_t rows = AroundAxis::Of(op.Dims(slots.whole), op.Int("axis")).outer;
  // The widest word that every address and row is a multiple of.
  uintptr_t bits = reinterpret_cast<uintptr_t>(op.Data<std::byte>(slots.whole));
  for (int i = 0; i < op.Count(slots.parts); ++i) {
    bits |= reinterpret_cast<uintptr_t>(op.Data<std::byte>(slots.parts, i)) |
            op.Type(slots.parts, i).bytes() / rows;
  }
  const auto bind = bits % 2 != 0    ? BindPartsOf<Word<1>>
                    : bits % 4 != 0  ? BindPartsOf<Word<2>>
                    : bits % 8 != 0  ? BindPartsOf<Word<4>>
                    : bits % 16 != 0 ? BindPartsOf<Word<8>>
                                     : BindPartsOf<Word<16>>;
  return bind(op, slots, rows);
}

}  // namespace

void AddConcat(KernelRegistry& kernels) {
  for (const PartSlots& slots : kOpsWithParts)
    kernels.Add(slots.op, {[slots](const Binding& op) { return BindParts(op, slots); }});
}

}  // namespace shakedown::cuda
