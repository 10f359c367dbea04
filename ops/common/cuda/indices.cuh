// Reads a tensor of int32 or int64 indices in a CUDA kernel, with a bounds check. An index that is
// out of range reads as kSkipped, which the kernel must handle, and later reaches the host as an
// OutOfRangeError.

#pragma once

#include "runtime/cuda/launch.cuh"

namespace shakedown::cuda {

// Each index must be in [0, limit) or equal `skipped`.
class Indices {
 public:
  static constexpr int64_t kSkipped = -1;

  // With `skips_any`, `skipped` need not be in the range itself.
  Indices(const Binding& op, std::string_view slot, int64_t limit, int64_t skipped, bool skips_any)
      : data_(op.Data<std::byte>(slot)),
        is_int64_(op.Type(slot).dtype == DType::kInt64),
        skips_any_(skips_any),
        limit_(limit),
        skipped_(skipped),
        site_(Gpu::Of(op).AddFaultSite(op, [name = op.NameOf(slot), limit](const Fault& fault) {
          return Error(ErrorType::kOutOfRange,
                       fmt::format("element {} of {} is {}, outside the range [0, {}); check the "
                                   "data against --vocab_size and --token_type",
                                   fault.element, name, fault.value, limit));
        })) {}

  // One that is out of range is reported, and skipped too.
  __device__ int64_t operator[](int64_t i) const {
    const int64_t index = is_int64_ ? reinterpret_cast<const int64_t*>(data_)[i]
                                    : reinterpret_cast<const int32_t*>(data_)[i];
    const bool inside = index >= 0 && index < limit_;
    if (!inside && !(skips_any_ && index == skipped_)) Report(site_, i, index);
    return inside && index != skipped_ ? index : kSkipped;
  }

 private:
  const std::byte* data_;
  bool is_int64_;
  bool skips_any_;
  int64_t limit_;
  int64_t skipped_;
  FaultSite site_;
};

}  // namespace shakedown::cuda
