#pragma once

#include <cstddef>
#include <string_view>

namespace shakedown {

// A config.json or a hardware file.
constexpr size_t kMaxSettingsBytes = 4 << 20;
// A safetensors header or index.
constexpr size_t kMaxIndexBytes = 64 << 20;
// A result or the record of `check`.
constexpr size_t kMaxRecordBytes = 1 << 30;

// Refuses JSON that is too long, or nests so deep that copying or printing it would overflow the
// stack. Whether it is JSON at all is the parser's to say.
void RequireModestJson(std::string_view text, size_t most_bytes);

}  // namespace shakedown
