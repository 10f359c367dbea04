// Defines a row-major tensor that owns its bytes in host memory. It is for constants, files and
// reports; the tensors of a running step live in the executor's arena.

#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "graph/tensor_type.h"

namespace shakedown {

struct HostTensor {
  TensorType type;
  std::vector<std::byte> bytes;

  HostTensor() = default;
  explicit HostTensor(TensorType of) : type(std::move(of)), bytes(type.bytes()) {}

  template <typename T>
  std::span<T> As() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <typename T>
  std::span<const T> As() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  double At(int64_t index) const {
    return VisitDType(type.dtype,
                      [&](auto zero) { return static_cast<double>(As<decltype(zero)>()[index]); });
  }
};

}  // namespace shakedown
