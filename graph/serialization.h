// Stores a program as protobuf (graph/program.proto) and reads it back. Everything that the IR
// knows is kept, the numbers of its values included, so a loaded program has the memory plan of the
// one that was stored. A step is stored before it is unrolled over its micro-batches.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include "graph/program.h"

namespace shakedown {

std::string Serialize(const Program& program);

// A persistable variable as a stored program declares it. Paddle marks a dynamic dimension with -1.
struct DeclaredVariable {
  std::string name;
  // The code of a DType, which Shakedown may not support.
  int64_t dtype = 0;
  Shape shape;
  bool is_parameter = false;
};

std::vector<DeclaredVariable> VariablesOf(const Program& program);

// A program that has been parsed but not yet checked, so it may have ops that the registry lacks.
class StoredProgram {
 public:
  // Throws InvalidArgumentError if the bytes are damaged or past the limits.
  explicit StoredProgram(std::string_view bytes);
  ~StoredProgram();

  // In program order.
  Strings OpTypes() const;
  std::vector<DeclaredVariable> Variables() const;
  // The verified program.
  Program Load(const OpRegistry& registry) const;

 private:
  struct Message;
  std::unique_ptr<Message> message_;
};

}  // namespace shakedown
