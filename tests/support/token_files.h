#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shakedown {

using TokenIds = std::vector<int64_t>;

// As NumPy's tofile writes them.
template <typename Token>
std::string FlatTokens(const TokenIds& ids) {
  const std::vector<Token> stored(ids.begin(), ids.end());
  return {reinterpret_cast<const char*>(stored.data()), stored.size() * sizeof(Token)};
}

// As llm.c's write_datafile writes them for GPT-2 (16 bits) or Llama 3 (32 bits).
inline std::string LlmCTokens(const TokenIds& ids, int bits) {
  TokenIds header = bits == 16 ? TokenIds{20240520, 1} : TokenIds{20240801, 7};
  header.push_back(std::ssize(ids));
  header.resize(256);
  return FlatTokens<int32_t>(header) +
         (bits == 16 ? FlatTokens<uint16_t>(ids) : FlatTokens<uint32_t>(ids));
}

// Megatron-LM's index of one document of two sequences, which have `tokens` tokens in all.
inline std::string MegatronIndex(int64_t tokens, int type_code, int64_t token_bytes) {
  const int64_t first = tokens / 2;
  return std::string("MMIDIDX\0\0", 9) + FlatTokens<uint64_t>({1}) +
         FlatTokens<uint8_t>({type_code}) + FlatTokens<uint64_t>({2, 2}) +
         FlatTokens<int32_t>({first, tokens - first}) +
         FlatTokens<int64_t>({0, first * token_bytes}) + FlatTokens<int64_t>({0, 2});
}

}  // namespace shakedown
