// Runs named passes over a program in order. It verifies the program after each pass, so a pass may
// assume a valid input and need not verify its own output.

#pragma once

#include <functional>
#include <string>
#include <vector>
#include "graph/program.h"

namespace shakedown {

// Is shown the program after each pass, as `--dump_ir` does.
using PassObserver = std::function<void(const std::string& pass, const Program& program)>;

class PassManager {
 public:
  using Pass = std::function<Program(Program)>;

  explicit PassManager(PassObserver observer = {}, bool verifies = true)
      : observer_(std::move(observer)), verifies_(verifies) {}

  void Add(std::string name, Pass pass) { passes_.push_back({std::move(name), std::move(pass)}); }
  // A pass's own errors come through unchanged. If its result is not valid, the error names the
  // pass.
  Program Run(Program program) const;
  // Verifies and shows the result of a pass that cannot be added, since it gives several programs.
  void Check(const std::string& pass, const Program& result) const;

 private:
  struct NamedPass {
    std::string name;
    Pass run;
  };

  PassObserver observer_;
  bool verifies_;
  std::vector<NamedPass> passes_;
};

}  // namespace shakedown
