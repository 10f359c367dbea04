// A blocked matmul. A block of B is packed into panels that stay in the second-level
// cache, and a few rows of A at a time sweep across them with their tile of C held in registers.
#include "ops/matmul/gemm_cpu.h"

#include <cstring>
#include <utility>

#include "graph/tensor_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/matmul/gemm_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// The tile of C: 12 of AVX2's 16 registers, or 24 of AVX-512's 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

constexpr bool kTakesPairs = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockRows = 1026;
// Half of the smallest second-level cache that goes with each vector width: 1 MiB, or 256 KiB.
constexpr int64_t kBlockColumns = kLanes == 16 ? 512 : 128;
// How many rows ahead packing prefetches. The processor's own prefetcher stops at each page.
constexpr int64_t kRowsAhead = 8;
constexpr int64_t kLineFloats = 16;

// Sizes for the widest vectors, so that a memory plan is the same on every processor.
constexpr int64_t kWidestTile = 64;
constexpr int64_t kWidestBlock = 512;

struct Tile {
  // Element (row, i) of A is a[row * a_row_step + i * a_depth_step].
  const float* a;
  int64_t a_row_step;
  int64_t a_depth_step;
  // A packed panel: [depth, kTileColumns].
  const float* b;
  int64_t depth;
  float* c;
  int64_t c_stride;
  int64_t columns;
  float alpha;
  // Null if nothing is added.
  const float* addend;
  int64_t addend_stride;
};

template <bool InPairs>
HWY_INLINE Vec AddGemms(Vec a, Vec b, Vec sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if constexpr (InPairs) {
    // Highway 1.0 has no target with this instruction.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

// The tile has `Rows` rows, and columns that need `Vectors` vectors.
template <int Rows, int Vectors, bool InPairs>
HWY_NOINLINE void MultiplyTile(const Tile& tile) {
  Vec sums[Rows][Vectors];  // NOLINT(*-avoid-c-arrays): std::array drops the vector alignment
#pragma GCC unroll 8
  for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[row][v] = Splat(0);
      if (v * kLanes % 16 == 0) __builtin_prefetch(tile.c + row * tile.c_stride + v * kLanes, 1);
    }
  }

  const float* a = tile.a;
  const int64_t row_step = tile.a_row_step;
  const int64_t depth_step = tile.a_depth_step;
  const float* const end = tile.b + tile.depth * kTileColumns;
#pragma GCC unroll 4
  for (const float* b = tile.b; b != end; b += kTileColumns, a += depth_step) {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const Vec factor = Splat(a[row * row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        sums[row][v] = AddGemms<InPairs>(factor, hn::Load(Floats(), b + v * kLanes), sums[row][v]);
      }
    }
  }

  const Vec alpha = Splat(tile.alpha);
  const float* const addend = tile.addend;
  const int64_t addend_stride = tile.addend_stride;
  float* const c = tile.c;
  const int64_t c_stride = tile.c_stride;
  const auto finish = [&](auto last_vector) SIMD_LAMBDA {
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      const auto store = [&, out = c + row * c_stride](auto at, Vec sum) SIMD_LAMBDA {
        at.Store(hn::MulAdd(sum, alpha,
                            addend != nullptr ? at.Load(addend + row * addend_stride) : Splat(0)),
                 out);
      };
#pragma GCC unroll 4
      for (int v = 0; v + 1 < Vectors; ++v) store(WholeLanes{v * kLanes}, sums[row][v]);
      store(last_vector, sums[row][Vectors - 1]);
    }
  };
  constexpr int64_t kLast = (Vectors - 1) * kLanes;
  tile.columns == Vectors* kLanes ? finish(WholeLanes{kLast})
                                  : finish(TailLanes{kLast, tile.columns - kLast});
}

template <bool InPairs, int... Sizes>
constexpr auto TileFunctions(std::integer_sequence<int, Sizes...> /*sizes*/) {
  return std::array{MultiplyTile<Sizes / kTileVectors + 1, Sizes % kTileVectors + 1, InPairs>...};
}

// to[j * kTileColumns + i] = from[i * stride + j], for 4 x 4 elements.
HWY_INLINE void Transpose4x4(const float* from, int64_t stride, float* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < 16; ++i) to[i % 4 * kTileColumns + i / 4] = from[i / 4 * stride + i % 4];
#else
  const hn::FixedTag<float, 4> four;
  const auto row = [&](int i) SIMD_LAMBDA { return hn::LoadU(four, from + i * stride); };
  const auto low02 = hn::InterleaveLower(four, row(0), row(2));
  const auto low13 = hn::InterleaveLower(four, row(1), row(3));
  const auto high02 = hn::InterleaveUpper(four, row(0), row(2));
  const auto high13 = hn::InterleaveUpper(four, row(1), row(3));
  hn::StoreU(hn::InterleaveLower(four, low02, low13), four, to);
  hn::StoreU(hn::InterleaveUpper(four, low02, low13), four, to + kTileColumns);
  hn::StoreU(hn::InterleaveLower(four, high02, high13), four, to + 2 * kTileColumns);
  hn::StoreU(hn::InterleaveUpper(four, high02, high13), four, to + 3 * kTileColumns);
#endif
}

// Packs b[depth, columns] as panels of [depth, kTileColumns], with zeros up to a whole vector.
void PackB(const Matrix b, int64_t depth, int64_t columns, float* packed) {
  const int64_t whole = columns / kTileColumns * kTileColumns;
  for (int64_t i = 0; i < depth; ++i) {
    const float* const from = b.data + i * b.stride;
    float* const to = packed + i * kTileColumns;
    for (int64_t first = 0; first < whole; first += kTileColumns) {
      __builtin_prefetch(from + first + kRowsAhead * b.stride);
#pragma GCC unroll 4
      for (int v = 0; v < kTileVectors; ++v) {
        const WholeLanes at{v * kLanes};
        at.Store(at.Load(from + first), to + first * depth);
      }
    }
    ForVectors(columns - whole, [&](auto at) SIMD_LAMBDA {
      WholeLanes{at.at}.Store(at.Load(from + whole), to + whole * depth);
    });
  }
}

// The same from a transposed b.
void PackTransposedB(const Matrix b, int64_t depth, int64_t columns, float* packed) {
  for (int64_t first = 0; first < columns; first += kTileColumns) {
    const float* const from = b.data + first * b.stride;
    float* const panel = packed + first * depth;
    const int64_t width = std::min(kTileColumns, columns - first);
    const int64_t square_width = width / 4 * 4;
    const int64_t square_depth = depth / 4 * 4;
    // Four rows at a time: more, a power of two apart, would evict each other from the cache.
    for (int64_t j = 0; j < square_width; j += 4) {
      for (int64_t i = 0; i < square_depth; i += 4) {
        __builtin_prefetch(from + (j + kRowsAhead + i / 4 % 4) * b.stride + i);
        Transpose4x4(from + j * b.stride + i, b.stride, panel + i * kTileColumns + j);
      }
    }
    for (int64_t j = 0; j < RoundUp(width, kLanes); ++j) {
      for (int64_t i = j < square_width ? square_depth : 0; i < depth; ++i) {
        panel[i * kTileColumns + j] = j < width ? from[j * b.stride + i] : 0;
      }
    }
  }
}

// Packs a transposed a[rows, depth] as panels of [depth, kTileRows]. Read in place, its elements
// would each come from a cache line of their own.
void PackA(const Matrix a, int64_t rows, int64_t depth, float* packed) {
  constexpr int64_t kStrip = 8;
  const int64_t whole = rows / kTileRows * kTileRows;
  for (int64_t start = 0; start < depth; start += kStrip) {
    const int64_t stop = std::min(start + kStrip, depth);
    for (int64_t first = 0; first < whole; first += kTileRows) {
      for (int64_t i = start; i < stop && first % (2 * int64_t{kTileRows}) == 0; ++i)
        __builtin_prefetch(a.data + (i + kRowsAhead) * a.stride + first, 0, 2);
      for (int64_t i = start; i < stop; ++i) {
        std::memcpy(packed + first * depth + i * kTileRows, a.data + i * a.stride + first,
                    kTileRows * sizeof(float));
      }
    }
    for (int64_t i = start; i < stop; ++i) {
      for (int64_t row = whole; row < rows; ++row) {
        packed[whole * depth + i * kTileRows + row - whole] = a.data[i * a.stride + row];
      }
    }
  }
}

// Prefetches the cache lines [begin, end) of each row of the tile below this one.
HWY_INLINE void PrefetchNextRows(const Tile& tile, int64_t begin, int64_t end) {
  for (int row = kTileRows; row < 2 * kTileRows; ++row) {
    for (int64_t line = begin; line < end; ++line)
      __builtin_prefetch(tile.a + row * tile.a_row_step + line * kLineFloats, 0, 2);
  }
}

// A block of C from a packed block of B. `block.a` is packed if it is transposed.
void MultiplyBlock(const Gemm& block, const float* packed_b) {
  constexpr auto kSizes = std::make_integer_sequence<int, kTileRows * kTileVectors>();
  static constexpr auto kPlain = TileFunctions<false>(kSizes);
  static constexpr auto kPaired = TileFunctions<kTakesPairs>(kSizes);
  const auto& by_size = block.in_pairs ? kPaired : kPlain;
  const bool packed = block.a.transposed;
  Tile tile{.a_row_step = packed ? 1 : block.a.stride,
            .a_depth_step = packed ? kTileRows : 1,
            .depth = block.k,
            .c_stride = block.c_stride,
            .alpha = block.alpha,
            .addend_stride = block.addend.stride};
  // Where A is read in place, each tile of a sweep prefetches its share of the next sweep's rows.
  const int64_t lines = packed ? 0 : CeilDiv(block.k, kLineFloats);
  const int64_t share = CeilDiv(lines, CeilDiv(block.n, kTileColumns));
  for (int64_t row = 0; row < block.m; row += kTileRows) {
    const int64_t rows = std::min<int64_t>(kTileRows, block.m - row);
    tile.a = block.a.data + row * (packed ? block.k : block.a.stride);
    for (int64_t column = 0; column < block.n; column += kTileColumns) {
      tile.b = packed_b + column * block.k;
      tile.c = block.c + row * block.c_stride + column;
      tile.addend = block.addend.data == nullptr ? nullptr : block.addend.At(row, column);
      tile.columns = std::min(kTileColumns, block.n - column);
      const int64_t line = column / kTileColumns * share;
      if (row + kTileRows < block.m) PrefetchNextRows(tile, line, std::min(lines, line + share));
      by_size[(rows - 1) * kTileVectors + (tile.columns - 1) / kLanes](tile);
    }
    if (block.then == nullptr) continue;
    const int64_t together = block.n == block.c_stride ? rows : 1;
    for (int64_t done = row; done < row + rows; done += together) {
      const int64_t begin = block.c - block.origin + done * block.c_stride;
      (*block.then)(begin, begin + together * block.n);
    }
  }
}

// The size, a multiple of `unit` and at most `limit`, that divides `total` into the fewest even
// blocks.
int64_t EvenBlock(int64_t total, int64_t limit, int64_t unit) {
  return RoundUp(CeilDiv(total, CeilDiv(total, limit)), unit);
}

int64_t PackedBFloats(int64_t n, int64_t k) {
  return std::min(RoundUp(n, kWidestTile), kWidestBlock) * std::min(k, kBlockDepth);
}

int64_t ScratchFloats(int64_t m, int64_t n, int64_t k) {
  const int64_t packed_a = std::min(RoundUp(m, kTileRows), kBlockRows) * std::min(k, kBlockDepth);
  return PackedBFloats(n, k) + RoundUp(packed_a, 16);
}

Matrix AddendFrom(const Gemm& gemm, int64_t row, int64_t column) {
  return gemm.addend.data == nullptr ? Matrix() : gemm.addend.From(row, column);
}

void Serial(const Gemm& gemm, float* scratch) {
  float* const packed_a = scratch + PackedBFloats(gemm.n, gemm.k);
  const int64_t rows = EvenBlock(gemm.m, kBlockRows, kTileRows);
  const int64_t depth = EvenBlock(gemm.k, kBlockDepth, 1);
  const int64_t columns = EvenBlock(gemm.n, kBlockColumns, kTileColumns);
  Gemm block = gemm;
  for (int64_t row = 0; row < gemm.m; row += rows) {
    block.m = std::min(rows, gemm.m - row);
    for (int64_t i = 0; i < gemm.k; i += depth) {
      block.k = std::min(depth, gemm.k - i);
      block.then = i + depth < gemm.k ? nullptr : gemm.then;
      block.a = gemm.a.From(row, i);
      if (gemm.a.transposed) {
        PackA(block.a, block.m, block.k, packed_a);
        block.a.data = packed_a;
      }
      for (int64_t column = 0; column < gemm.n; column += columns) {
        block.n = std::min(columns, gemm.n - column);
        block.c = gemm.c + row * gemm.c_stride + column;
        block.addend = gemm.accumulate || i > 0 ? Matrix{block.c, gemm.c_stride}
                                                : AddendFrom(gemm, row, column);
        (gemm.b.transposed ? PackTransposedB : PackB)(gemm.b.From(i, column), block.k, block.n,
                                                      scratch);
        MultiplyBlock(block, scratch);
      }
    }
  }
}

// Each thread takes one rectangle of C and packs for itself, so none waits for another.
void Parallel(const Gemm& gemm, float* scratch) {
  const int64_t row_tiles = CeilDiv(gemm.m, kTileRows);
  const int64_t column_tiles = CeilDiv(gemm.n, kTileColumns);
  const double work = static_cast<double>(gemm.m * gemm.n) * static_cast<double>(gemm.k);
  const auto threads =
      static_cast<int64_t>(std::clamp<double>(work / kGemmGrain, 1, ThreadCount()));

  // The grid whose largest rectangle costs least, counting what it packs as well as multiplies.
  constexpr int64_t kPackCost = 16;
  int64_t grid_rows = 1;
  int64_t least = INT64_MAX;
  for (int64_t down = 1; down <= threads; ++down) {
    const int64_t m = CeilDiv(row_tiles, down) * kTileRows;
    const int64_t n = CeilDiv(column_tiles, threads / down) * kTileColumns;
    const int64_t cost = m * n + kPackCost * (n + (gemm.a.transposed ? m : m / 4));
    if (cost >= least) continue;
    least = cost;
    grid_rows = down;
  }
  const int64_t grid_columns = threads / grid_rows;

  ParallelFor(grid_rows * grid_columns, 1, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      const auto row_at = [&](int64_t i) {
        return std::min(row_tiles * i / grid_rows * kTileRows, gemm.m);
      };
      const auto column_at = [&](int64_t j) {
        return std::min(column_tiles * j / grid_columns * kTileColumns, gemm.n);
      };
      const int64_t row = row_at(cell / grid_columns);
      const int64_t column = column_at(cell % grid_columns);
      Gemm part = gemm;
      part.m = row_at(cell / grid_columns + 1) - row;
      part.n = column_at(cell % grid_columns + 1) - column;
      if (part.m == 0 || part.n == 0) continue;
      part.a = gemm.a.From(row, 0);
      part.b = gemm.b.From(0, column);
      part.c = gemm.c + row * gemm.c_stride + column;
      part.addend = AddendFrom(gemm, row, column);
      Serial(part, scratch + ThreadIndex() * ScratchFloats(gemm.m, gemm.n, gemm.k));
    }
  });
}

bool CanTakePairs() {
#if HWY_ARCH_X86
  return kTakesPairs && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(Serial);
HWY_EXPORT(Parallel);
HWY_EXPORT(CanTakePairs);

bool HasBFloat16Gemm() { return HWY_DYNAMIC_DISPATCH(CanTakePairs)(); }

int64_t GemmScratchFloats(int64_t m, int64_t n, int64_t k) {
  return HWY_NAMESPACE::ScratchFloats(m, n, k);
}

void SerialGemm(const Gemm& gemm, float* scratch) { HWY_DYNAMIC_DISPATCH(Serial)(gemm, scratch); }

void ParallelGemm(const Gemm& gemm, float* scratch) {
  HWY_DYNAMIC_DISPATCH(Parallel)(gemm, scratch);
}

}  // namespace shakedown
#endif
