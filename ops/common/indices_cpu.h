// Reads a tensor of int32 or int64 indices in a CPU kernel. Reads are not checked, so a kernel must
// call CheckBelow before it uses them as offsets.

#pragma once

#include <optional>
#include <string>

#include "runtime/kernel.h"

namespace shakedown {

class Indices {
 public:
  Indices(const Binding& op, std::string_view slot)
      : data_(op.Data<std::byte>(slot)),
        is_int64_(op.Type(slot).dtype == DType::kInt64),
        size_(op.Size(slot)),
        name_(op.NameOf(slot)) {}

  int64_t size() const { return size_; }
  int64_t operator[](int64_t i) const {
    return is_int64_ ? reinterpret_cast<const int64_t*>(data_)[i]
                     : reinterpret_cast<const int32_t*>(data_)[i];
  }

  // Throws unless each is in [0, limit) or is `exempt`.
  void CheckBelow(int64_t limit, std::optional<int64_t> exempt = std::nullopt) const {
    for (int64_t i = 0; i < size_; ++i) {
      const int64_t index = (*this)[i];
      if ((index >= 0 && index < limit) || index == exempt) continue;
      Fail(ErrorType::kOutOfRange,
           "element {} of {} is {}, outside the range [0, {}); check the data against --vocab_size "
           "and --token_type",
           i, name_, index, limit);
    }
  }

 private:
  const std::byte* data_;
  bool is_int64_;
  int64_t size_;
  std::string name_;
};

}  // namespace shakedown
