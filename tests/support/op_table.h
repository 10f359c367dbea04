#pragma once

#include "tests/support/runner.h"

namespace shakedown {

// One row of tests/ops/op_table.txt, which explains them.
struct OpRow {
  // The op as the table spells it.
  std::string text;
  bool must_be_refused = false;
  Strings bad_attributes;
  // Empty if Paddle gives the values.
  std::string values_suite;

  // The op alone, fed its inputs, with all its outputs as the program's.
  Program Build(const std::string& more_attributes = "") const;
  Tensors Inputs() const;
};

std::vector<OpRow> ReadOpTable();

// The outputs that Paddle's CPU kernel fills in, which the record therefore has.
Values RecordedOutputs(const Program& row_program);

}  // namespace shakedown
