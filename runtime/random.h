// Provides counter-based random numbers for the CPU and the GPU. Each is a pure function of a key
// and an element's index, so it does not depend on how the work is divided among threads, ranks or
// devices.

#pragma once

#include <cstdint>

namespace shakedown {

struct RandomWords {
  uint32_t first = 0;
  uint32_t second = 0;

  bool operator==(const RandomWords&) const = default;
};
using RandomKey = RandomWords;

constexpr RandomWords SplitWords(uint64_t number) {
  return {static_cast<uint32_t>(number), static_cast<uint32_t>(number >> 32)};
}

// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
// It needs no multiplication, so it vectorises everywhere.
[[gnu::always_inline]] constexpr RandomWords Threefry(RandomKey key, RandomWords counter) {
  const uint32_t parity = 0x1BD11BDA ^ key.first ^ key.second;
  uint32_t x = counter.first + key.first;
  uint32_t y = counter.second + key.second;
  const auto mix = [&](int bits) {
    x += y;
    y = ((y << bits) | (y >> (32 - bits))) ^ x;
  };
  const auto four_rounds = [&](uint32_t group, uint32_t x_key, uint32_t y_key) {
    const bool odd = group % 2 == 1;
    mix(odd ? 13 : 17);
    mix(odd ? 15 : 29);
    mix(odd ? 26 : 16);
    mix(odd ? 6 : 24);
    x += x_key;
    y += y_key + group;
  };
  four_rounds(1, key.second, parity);
  four_rounds(2, parity, key.first);
  four_rounds(3, key.first, key.second);
  four_rounds(4, key.second, parity);
  four_rounds(5, parity, key.first);
  return {x, y};
}

// The steps under which draws outside the main program are keyed.
constexpr int64_t kStartupStep = -1;
constexpr int64_t kDataStep = -2;
constexpr int64_t kDigestStep = -3;

// `id` tells apart the tensors drawn in one step.
constexpr RandomKey MakeRandomKey(uint64_t seed, int64_t id, int64_t step) {
  return Threefry(SplitWords(seed), {static_cast<uint32_t>(id), static_cast<uint32_t>(step)});
}

// In [0, 1), from the top 24 bits.
constexpr float UnitFloat(uint32_t word) {
  return static_cast<float>(static_cast<int32_t>(word >> 8)) * 0x1p-24F;
}

// Element `index` of a stream of numbers in [0, 1).
constexpr float UnitDraw(RandomKey key, int64_t index) {
  return UnitFloat(Threefry(key, SplitWords(index)).first);
}

// Element `index` of a stream of integers in [0, limit).
constexpr int64_t RandomIndex(RandomKey key, int64_t index, int64_t limit) {
  const RandomWords words = Threefry(key, SplitWords(index));
  return static_cast<int64_t>((uint64_t{words.first} << 32 | words.second) % limit);
}

}  // namespace shakedown
