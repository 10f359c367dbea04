#pragma once

#include <cstdint>
#include <map>
#include <typeindex>
#include <utility>

#include "base/error.h"

namespace shakedown {

// A typed table of what kernels need beyond tensors, such as process groups and queues. It owns
// nothing. A type names itself for messages in `kResourceName`.
class Resources {
 public:
  template <typename T>
  void Add(int64_t key, T& resource) {
    entries_[{typeid(T), key}] = &resource;
  }

  template <typename T>
  T& Get(int64_t key) const {
    const auto found = entries_.find({typeid(T), key});
    if (found == entries_.end()) {
      Fail(ErrorType::kNotFound, "this rank has no {} {}", T::kResourceName, key);
    }
    return *static_cast<T*>(found->second);
  }

 private:
  std::map<std::pair<std::type_index, int64_t>, void*> entries_;
};

}  // namespace shakedown
