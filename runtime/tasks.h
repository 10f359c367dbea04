#pragma once

#include <vector>

#include "graph/program.h"

namespace shakedown {

// One entry in the flat list of tasks that is built from a program's ops.
struct Task {
  enum class Kind {
    kKernel,     // runs `op`
    kView,       // `target` is `source`'s bytes; nothing runs
    kCopy,       // copies `source` to `target`, unless the plan gives them the same bytes
    kBranch,     // goes on at task `join` unless `source` is true
    kRepeat,     // goes back to task `join`, the start of a loop's body, if `source` is true
    kJoin,       // the end of a conditional block; nothing runs
    kWriteBack,  // copies a variable's new value, `source`, over its old one, `target`
  };

  Kind kind = Kind::kKernel;
  // The op that the task belongs to; null for a write-back.
  const Op* op = nullptr;
  ValueId source = kNoValue;
  ValueId target = kNoValue;
  int join = 0;

  // The index of the task that runs after this one, which has the index `index`.
  template <typename Holds>
  int Next(int index, const Holds& holds) const {
    const bool jumps =
        kind == Kind::kBranch ? !holds(source) : kind == Kind::kRepeat && holds(source);
    return jumps ? join : index + 1;
  }

  // Whether the outputs of `op` are complete after this task.
  bool CompletesOp() const {
    if (op != nullptr && op->Is(Trait::kLoopArguments)) return target == op->outputs[0].back();
    return op != nullptr && (!IsConditional(*op) || kind == Kind::kJoin);
  }
};

// The tasks point into the program's ops.
std::vector<Task> BuildTasks(const Program& program);

// The values whose bytes a task reads, and those that it writes.
Values Reads(const Task& task);
Values Writes(const Task& task);

}  // namespace shakedown
