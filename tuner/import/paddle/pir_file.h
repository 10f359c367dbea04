// Reads the JSON in which Paddle 3 saves a PIR program, versions 1 to 4, as plain structs. Later
// versions widened numbers and added attributes, so any width is taken and none is required here.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attribute.h"
#include "graph/tensor_type.h"

namespace shakedown {

constexpr size_t kMaxPirBytes = 256 << 20;

// A tensor, or anything else that a value can be, such as a tensor array.
struct PirElement {
  // Paddle's code, for a dense tensor.
  std::optional<int64_t> dtype;
  Shape dims;
  int lod_level = 0;
};

// An op's result, or a block's argument.
struct PirValue {
  int64_t id = 0;
  // A list has any number, and a result that is absent none.
  std::vector<PirElement> elements;
  bool stop_gradient = false;
  bool persistable = false;
};

struct PirOp;

struct PirBlock {
  std::vector<PirValue> arguments;
  std::vector<PirOp> ops;
};

struct PirOp {
  // With its dialect, as in "pd_op.matmul".
  std::string name;
  // 0 is an operand that is absent.
  Ints operands;
  std::vector<PirValue> results;
  // A data type is its code in a ProgramDesc, or -1 if it is undefined.
  Attributes attributes;
  Strings opaque_attributes;
  std::vector<PirBlock> regions;
};

// Whether it is JSON text, which no ProgramDesc is.
bool LooksLikePir(std::string_view bytes);
PirBlock ParsePir(std::string_view text);

}  // namespace shakedown
