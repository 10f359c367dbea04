#pragma once

// What stands behind cuBLASLt's handles and descriptors.

#include <cublasLt.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

namespace emulator::cublas {

// The real descriptors check only an attribute's size, so any value can be stored.
struct Attribute {
  size_t size = 0;
  int64_t value = 0;
};
using Attributes = std::map<int, Attribute>;

enum class Kind : uint8_t { kOperation, kLayout, kPreference };

// Null for a null descriptor. One that is destroyed, or of another kind, is a violation.
const Attributes* Find(const void* descriptor, Kind kind);

// False for a null handle. One that is destroyed, or of another GPU, is a violation.
bool IsInitialized(cublasLtHandle_t handle);

// emulator::Enter, with this library's status type.
std::optional<cublasStatus_t> Injected(const char* function);

}  // namespace emulator::cublas
