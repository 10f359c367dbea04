#pragma once

// The attributes that each kind of descriptor has here. The real library has more.

#include <cudnn.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace emulator::cudnn {

enum class Use { kRequired, kOptional, kReadOnly };

struct Attribute {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  Use use = Use::kRequired;
  int64_t max_count = 1;
  // For an attribute that holds descriptors. Unset means any operation.
  std::optional<cudnnBackendDescriptorType_t> holds;
};

// Null for a kind of descriptor that is not modelled.
const std::vector<Attribute>* AttributesOf(cudnnBackendDescriptorType_t type);
bool IsOperation(cudnnBackendDescriptorType_t type);
int64_t ElementBytes(cudnnBackendAttributeType_t type);

}  // namespace emulator::cudnn
