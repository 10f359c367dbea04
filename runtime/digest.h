// Defines the digest by which the numerical check compares tensors: a sum of squares and a few
// random projections. The projections are keyed by global index, so the digests of a tensor's
// shards add up to the digest of the global tensor, up to rounding.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "graph/tensor_type.h"
#include "runtime/random.h"

namespace shakedown {

// Maps an element of one rank's shard to its index in the global tensor.
struct ShardIndex {
  // The shard holds [start, start + size) of the middle axis of [any, length, inner].
  struct Level {
    int64_t inner = 1;
    int64_t length = 1;
    int64_t start = 0;
    int64_t size = 1;
  };
  static constexpr int kMostLevels = 8;
  static constexpr int64_t kPadding = -1;

  // The innermost sharding comes first.
  std::array<Level, kMostLevels> levels{};
  int level_count = 0;

  // Elements that follow each other in the shard and in the global tensor, or are all padding.
  struct Run {
    int64_t global = 0;
    int64_t length = INT64_MAX;
  };

  // The run that starts at an element of the shard. It may reach past the shard's end.
  constexpr Run RunAt(int64_t index) const {
    Run run{index};
    for (int i = 0; i < level_count; ++i) {
      const Level& level = levels[i];
      const int64_t row = run.global / level.inner;
      const int64_t within = run.global % level.inner;
      const int64_t position = level.start + row % level.size;
      const bool pads = position >= level.length;
      const int64_t end = level.start + level.size;
      const int64_t rows = (pads || end < level.length ? end : level.length) - position;
      if (rows * level.inner - within < run.length) run.length = rows * level.inner - within;
      if (pads) return {kPadding, run.length};
      run.global = (row / level.size * level.length + position) * level.inner + within;
    }
    return run;
  }
};

// A tensor's sketch is its dot products with a few fixed random vectors in [-1, 1). Each is summed
// in parts, by the remainder of the global index, which gives more independent numbers at no cost.
constexpr int kDigestProjections = 4;
constexpr int kProjectionParts = 4;

constexpr RandomKey ProjectionKey(int projection) {
  return MakeRandomKey(0, projection, kDigestStep);
}

// The digest of a tensor is the sum of these over its pieces.
struct DigestSums {
  double squares;
  std::array<std::array<double, kProjectionParts>, kDigestProjections> sketch;

  constexpr void Add(const DigestSums& other) {
    squares += other.squares;
    for (int i = 0; i < kDigestProjections; ++i) {
      for (int part = 0; part < kProjectionParts; ++part) sketch[i][part] += other.sketch[i][part];
    }
  }
};

// A launch that digests a floating-point tensor in the middle of a step. It is an ordinary launch,
// so it can be captured and ordered among the streams like any other, and it returns at once in
// steps where `*armed` is 0.
struct DigestJob {
  static constexpr int kMostPieces = 256;

  const std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t elements = 0;
  ShardIndex index;
  // These two are in device memory. `sums` has `pieces()` entries.
  const int32_t* armed = nullptr;
  DigestSums* sums = nullptr;

  constexpr int pieces() const {
    constexpr int64_t kLeastPiece = 1 << 14;
    const int64_t wanted = (elements + kLeastPiece - 1) / kLeastPiece;
    return wanted < kMostPieces ? static_cast<int>(wanted) : kMostPieces;
  }
  constexpr int64_t StartOf(int piece) const { return elements * piece / pieces(); }
};

}  // namespace shakedown
