// Paddle's ProgramDesc format as plain structs, with its parser and its serializer. Unlike in the
// IR, ops refer to variables by name, and may write one twice. Parsing checks the structure of the
// blocks, and leaves the meaning of ops to import.h.

#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attribute.h"
#include "graph/tensor_type.h"

namespace shakedown {

struct VarDesc {
  std::string name;
  // Paddle's data type code. Empty for readers, scopes and whatever else is not a dense tensor.
  std::optional<int64_t> dtype;
  // As declared: -1 marks a dynamic dimension.
  Shape dims;
  int lod_level = 0;
  bool persistable = false;
  bool is_parameter = false;
  bool stop_gradient = false;
  // It was declared with paddle.static.data.
  bool is_data = false;
};

struct OpDesc {
  // Variable names by slot. Paddle's `@EMPTY@` is kept as an empty name, to hold its position.
  using Slots = std::map<std::string, Strings, std::less<>>;

  std::string type;
  Slots inputs;
  Slots outputs;
  Attributes attributes;
  // The names of attributes that have no plain value: variables, complex numbers, block lists.
  Strings opaque_attributes;
  std::optional<int> sub_block;
};

struct BlockDesc {
  int parent = -1;
  std::vector<VarDesc> vars;
  std::vector<OpDesc> ops;
};

struct ProgramDesc {
  std::vector<BlockDesc> blocks;
  // It was translated from Paddle 3's PIR, which marks no op as the loss.
  bool is_pir = false;
  std::string pir_loss;
};

// Takes the protobuf or Paddle 3's PIR JSON. Also checks that the blocks which can be reached form
// a tree within the nesting limit.
ProgramDesc ParseProgramDesc(std::string_view bytes);
std::string Serialize(const ProgramDesc& program);

// The ops of the first block and of the blocks that they run, in program order.
std::vector<const OpDesc*> ReachableOps(const ProgramDesc& program);

// Bits of the `op_role` attribute.
constexpr int64_t kRoleBackward = 1;
constexpr int64_t kRoleOptimize = 2;
constexpr int64_t kRoleSchedule = 16;
constexpr int64_t kRoleLoss = 256;
int64_t RoleBits(const OpDesc& op);

}  // namespace shakedown
