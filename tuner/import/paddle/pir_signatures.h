// Looks up how a PIR op is written in a ProgramDesc. pir_signatures.txt has the table and its
// syntax.

#pragma once

#include <string>
#include <string_view>

#include "base/strings.h"

namespace shakedown {

struct PirSignature {
  std::string type;
  Strings operands;
  Strings results;
  // Such as "perm=axis" and "lower:=true".
  Strings attributes;
};

// By the op's name without its dialect. It also finds an op's form that works in place, and its
// gradient op. Null if there is none.
const PirSignature* FindPirSignature(std::string_view name, size_t operands);
// The ops that have a row, sorted.
Strings TranslatedPirOps();

}  // namespace shakedown
