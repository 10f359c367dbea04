#include "runtime/tasks.h"

#include <set>

#include "graph/op_view.h"

namespace shakedown {
namespace {

Values WithData(const std::vector<Slot>& slots, const std::vector<Values>& values) {
  Values found;
  found.reserve(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].shape_only) found.insert(found.end(), values[i].begin(), values[i].end());
  }
  return found;
}

// The values that a loop's next iteration reads and does not write.
Values LoopInvariants(const Op& loop) {
  std::set<ValueId> outer;
  for (const ValueId input : DataInputs(loop)) outer.insert(input);
  ForEachOp(loop.body, [&](const Op& inner) {
    for (const ValueId output : Flatten(inner.outputs)) outer.erase(output);
  });
  outer.insert(loop.outputs[0].begin(), loop.outputs[0].end());
  return {outer.begin(), outer.end()};
}

class TaskBuilder {
 public:
  explicit TaskBuilder(const Program& program) : program_(program), kept_(program.values.size()) {
    for (const ValueId output : program.outputs) kept_[output] = true;
    for (const State& state : program.state) {
      if (state.out != kNoValue) kept_[state.out] = true;
    }
  }

  std::vector<Task> Run() && {
    AddBlock(program_.ops);
    for (const State& state : program_.state) {
      if (state.in == kNoValue || state.out == kNoValue) continue;
      tasks_.push_back({Task::Kind::kWriteBack, nullptr, state.out, state.in});
    }
    return std::move(tasks_);
  }

 private:
  void AddBlock(const std::vector<Op>& ops) {
    for (const Op& op : ops) {
      if (IsConditional(op)) {
        AddConditional({program_, op});
      } else if (op.def->view) {
        // What outlives the run cannot borrow bytes that a write-back may replace.
        const ValueId target = op.outputs[0][0];
        tasks_.push_back(
            {kept_[target] ? Task::Kind::kCopy : Task::Kind::kView, &op, op.inputs[0][0], target});
      } else if (!op.Is(Trait::kLoopArguments)) {
        tasks_.push_back({Task::Kind::kKernel, &op});
      }
    }
  }

  void AddConditional(const OpView& op) {
    const auto copy_to_results = [&](const Values& sources) {
      for (size_t i = 0; i < sources.size(); ++i) {
        tasks_.push_back({Task::Kind::kCopy, &op.op(), sources[i], op.Operands("Out")[i]});
      }
    };
    copy_to_results(op.Operands("Old"));
    const size_t branch = tasks_.size();
    tasks_.push_back({Task::Kind::kBranch, &op.op(), op.Operand("Cond")});
    for (int i = 0; IsLoop(op.op()) && i < op.Count("Out"); ++i) {
      const Op& arguments = op.op().body.front();
      tasks_.push_back(
          {Task::Kind::kCopy, &arguments, op.Operand("Out", i), arguments.outputs[0][i]});
    }
    AddBlock(op.op().body);
    copy_to_results(op.op().yields);
    if (IsLoop(op.op())) {
      tasks_.push_back({Task::Kind::kRepeat, &op.op(), op.Operand("Out"), kNoValue,
                        static_cast<int>(branch) + 1});
    }
    tasks_[branch].join = static_cast<int>(tasks_.size());
    tasks_.push_back({Task::Kind::kJoin, &op.op()});
  }

  const Program& program_;
  std::vector<bool> kept_;
  std::vector<Task> tasks_;
};

}  // namespace

std::vector<Task> BuildTasks(const Program& program) { return TaskBuilder(program).Run(); }

Values Reads(const Task& task) {
  if (task.kind == Task::Kind::kKernel) return WithData(task.op->def->inputs, task.op->inputs);
  // A block's results must last until its end, where they are complete.
  if (task.kind == Task::Kind::kJoin) return Flatten(task.op->outputs);
  if (task.kind == Task::Kind::kRepeat) return LoopInvariants(*task.op);
  // An observer reads the true lengths along with the padded tensor.
  if (task.op != nullptr && task.op->Is(Trait::kBoundedShape)) return Flatten(task.op->inputs);
  return {task.source};
}

Values Writes(const Task& task) {
  if (task.kind == Task::Kind::kKernel) return WithData(task.op->def->outputs, task.op->outputs);
  return task.kind == Task::Kind::kCopy ? Values{task.target} : Values{};
}

}  // namespace shakedown
