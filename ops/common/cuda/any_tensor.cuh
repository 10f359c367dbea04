// Lets a CUDA kernel read and write a tensor whose data type is known only at run time. One kernel
// then serves every type at the cost of a branch per access, which suits ops that are rare or
// small.

#pragma once

#include <optional>

#include "ops/common/convert.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {

struct AnyTensor {
  AnyTensor(const Binding& op, std::string_view slot)
      : data(op.Data<std::byte>(slot)), dtype(op.Type(slot).dtype) {}

  template <typename Visit>
  __device__ void VisitData(const Visit& visit) const {
    switch (dtype) {
      case DType::kBool:
        return visit(reinterpret_cast<bool*>(data));
      case DType::kUint8:
        return visit(reinterpret_cast<uint8_t*>(data));
      case DType::kInt32:
        return visit(reinterpret_cast<int32_t*>(data));
      case DType::kInt64:
        return visit(reinterpret_cast<int64_t*>(data));
      case DType::kFloat16:
        return visit(reinterpret_cast<__half*>(data));
      case DType::kBFloat16:
        return visit(reinterpret_cast<__nv_bfloat16*>(data));
      case DType::kFloat32:
        return visit(reinterpret_cast<float*>(data));
      default:
        return visit(reinterpret_cast<double*>(data));
    }
  }

  template <typename Number>
  __device__ Number Get(int64_t index) const {
    Number number = 0;
    VisitData([&]<typename T>(T* elements) {
      number = ConvertNumber<Number>(static_cast<Native<T>>(elements[index]));
    });
    return number;
  }

  template <typename Number>
  __device__ void Set(int64_t index, Number number) const {
    VisitData([&]<typename T>(T* elements) {
      elements[index] = static_cast<T>(ConvertNumber<Native<T>>(number));
    });
  }

  template <typename T>
  using Native = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

  std::byte* data;
  DType dtype;
};

// Calls `visit` with a zero of the type that holds every number of `dtype`.
template <typename Visit>
decltype(auto) VisitWidest(DType dtype, const Visit& visit) {
  return IsFloat(dtype) ? visit(double{}) : visit(int64_t{});
}

}  // namespace shakedown::cuda
