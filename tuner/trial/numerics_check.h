#pragma once

#include "base/files.h"
#include "runtime/executor.h"
#include "tuner/format/rank_report.h"

namespace shakedown {

// Throws at the first op that reads or writes a value that is not finite. The program must be
// planned without in-place reuse, so that the op's inputs can still be saved.
class NumericsCheck : public Observer {
 public:
  // On a find, fills in `found` and saves the op's inputs in `folder`.
  NumericsCheck(fs::path folder, BadValue& found) : folder_(std::move(folder)), found_(found) {}

  // Loss scaling deals with what overflows after the forward pass.
  void CheckOnlyForward() { only_forward_ = true; }
  void AfterOp(const BoundProgram& program, const Op& op) override;

 private:
  void Save(const BoundProgram& program, const std::vector<Slot>& slots,
            const std::vector<Values>& values);

  fs::path folder_;
  BadValue& found_;
  bool only_forward_ = false;
};

}  // namespace shakedown
