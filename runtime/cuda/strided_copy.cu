#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

template <typename Element>
struct CopyElements {
  StridedShape shape;
  Element* to;
  const Element* from;

  __device__ void operator()() const {
    ForEach(shape.elements, [&](int64_t i) {
      const StridedShape::Offsets offsets = shape.OffsetsOf(i);
      to[offsets[0]] = from[offsets[1]];
    });
  }
};

// For a copy whose two sides are contiguous along different dimensions. Square tiles go through
// shared memory, so that both the reads and the writes are coalesced.
template <typename Element>
struct CopyTiles {
  static constexpr int kSide = 32;

  // Without the two dimensions, which come first in `sizes`: the target's, then the source's.
  StridedShape others;
  std::array<int64_t, 2> sizes;
  int64_t to_stride;
  int64_t from_stride;
  Element* to;
  const Element* from;

  __device__ void operator()() const {
    // The extra column puts a column's elements in different banks.
    __shared__ Element tile[kSide][kSide + 1];
    const int64_t across = CeilDiv(sizes[0], kSide);
    const int64_t down = CeilDiv(sizes[1], kSide);
    const int lane = static_cast<int>(threadIdx.x) % kSide;
    const int first_row = static_cast<int>(threadIdx.x) / kSide;
    for (int64_t index = blockIdx.x; index < others.elements * across * down; index += gridDim.x) {
      const StridedShape::Offsets origin = others.OffsetsOf(index / (across * down));
      const int64_t x = index % across * kSide;
      const int64_t y = index / across % down * kSide;
      for (int row = first_row; row < kSide; row += kThreads / kSide) {
        if (x + row >= sizes[0] || y + lane >= sizes[1]) continue;
        tile[row][lane] = from[origin[1] + (x + row) * from_stride + y + lane];
      }
      __syncthreads();
      for (int row = first_row; row < kSide; row += kThreads / kSide) {
        if (x + lane >= sizes[0] || y + row >= sizes[1]) continue;
        to[origin[0] + (y + row) * to_stride + x + lane] = tile[lane][row];
      }
      __syncthreads();
    }
  }
};

// Makes each two neighbouring elements one, if that is possible on both sides.
bool PairElements(StridedShape& shape) {
  if (shape.sizes[0] % 2 != 0 || shape.strides[0][0] != 1 || shape.strides[0][1] != 1) return false;
  const auto outer = std::span(shape.strides).subspan(1);
  const auto is_odd = [](const auto& strides) { return (strides[0] | strides[1]) % 2 != 0; };
  if (std::ranges::any_of(outer, is_odd)) return false;
  for (StridedShape::Offsets& strides : outer) strides = {strides[0] / 2, strides[1] / 2};
  shape.sizes[0] /= 2;
  shape.elements /= 2;
  return true;
}

template <typename Element>
Launch BindCopyOf(Gpu& gpu, const StridedShape& shape, std::byte* to_bytes, std::byte* from_bytes) {
  auto* const to = reinterpret_cast<Element*>(to_bytes);
  const auto* const from = reinterpret_cast<const Element*>(from_bytes);
  constexpr int64_t kShortestTiled = 8;
  for (int dim = 1; dim < shape.rank && shape.strides[0][0] == 1; ++dim) {
    if (shape.strides[dim][1] != 1 || shape.strides[0][1] <= 1) continue;
    if (std::min(shape.sizes[0], shape.sizes[dim]) < kShortestTiled) continue;
    CopyTiles<Element> tiles{
        shape, {shape.sizes[0], shape.sizes[dim]}, shape.strides[dim][0], shape.strides[0][1], to,
        from};
    tiles.others.elements /= tiles.sizes[0] * tiles.sizes[1];
    tiles.others.sizes[0] = tiles.others.sizes[dim] = 1;
    const int64_t count = tiles.others.elements * CeilDiv(tiles.sizes[0], tiles.kSide) *
                          CeilDiv(tiles.sizes[1], tiles.kSide);
    return BindThreads(gpu, tiles, count * kThreads);
  }
  return BindThreads(gpu, CopyElements<Element>{shape, to, from}, shape.elements);
}

}  // namespace

Launch Gpu::BindStridedCopy(const TensorType& type, const Region& to, const Region& from) {
  StridedShape shape(type.shape, {to.strides, from.strides});
  const uintptr_t addresses =
      reinterpret_cast<uintptr_t>(to.data) | reinterpret_cast<uintptr_t>(from.data);
  int64_t bytes = SizeOf(type.dtype);
  while (bytes < 16 && addresses % (2 * bytes) == 0 && PairElements(shape)) bytes *= 2;
  const auto bind = bytes == 1   ? BindCopyOf<Word<1>>
                    : bytes == 2 ? BindCopyOf<Word<2>>
                    : bytes == 4 ? BindCopyOf<Word<4>>
                    : bytes == 8 ? BindCopyOf<Word<8>>
                                 : BindCopyOf<Word<16>>;
  return bind(*this, shape, to.data, from.data);
}

}  // namespace shakedown::cuda
