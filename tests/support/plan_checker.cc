#include "tests/support/plan_checker.h"

#include <algorithm>
#include <map>
#include <random>

namespace shakedown {
namespace {

class Simulation {
 public:
  Simulation(const ExecutionPlan& plan, const PlannedProgram& planned)
      : plan_(plan),
        planned_(planned),
        program_(planned.program),
        contents_(program_.values.size(), kNoValue) {}

  void Run(const std::function<bool()>& takes_branch) {
    for (const auto& [name, place] : plan_.layout.places) {
      held_[place.offset] = {place.offset + place.type.bytes(), kUntouched};
    }
    for (const State& state : program_.state) {
      if (state.in == kNoValue) continue;
      Require(Offset(state.in) == plan_.layout.places.at(state.name).offset,
              "{} is not in its place", state.name);
      Write(state.in, state.in);
    }
    for (const ValueId feed : program_.feeds) Write(feed, feed);

    // Each loop runs its body twice.
    std::map<size_t, int> arrivals;
    for (size_t i = 0; i < planned_.tasks.size();) {
      const Task& task = planned_.tasks[i];
      Step(task);
      const bool repeats = task.kind == Task::Kind::kRepeat && ++arrivals[i] % 2 == 1;
      i = repeats || (task.kind == Task::Kind::kBranch && !takes_branch()) ? task.join : i + 1;
    }

    for (const ValueId output : program_.outputs) Read(output);
    std::map<std::string, ValueId> endings;
    for (const State& state : program_.state) endings[state.name] = contents_[state.last()];
    for (const auto& [name, place] : plan_.layout.places) {
      const ValueId expected = endings.try_emplace(name, kUntouched).first->second;
      Require(Holds(place.offset, place.type.bytes(), expected), "variable {} ends wrong", name);
    }
  }

 private:
  // In the place of a variable that only the other program uses.
  static constexpr ValueId kUntouched = -2;

  struct Held {
    int64_t end;
    ValueId contents;
  };

  int64_t Offset(ValueId value) const { return planned_.memory.offsets.at(value); }
  int64_t End(ValueId value) const { return Offset(value) + program_.type(value).bytes(); }
  bool Overlap(ValueId a, ValueId b) const { return Offset(a) < End(b) && Offset(b) < End(a); }
  bool Coincide(ValueId a, ValueId b) const { return Offset(a) == Offset(b) && End(a) == End(b); }

  bool Holds(int64_t offset, int64_t bytes, ValueId contents) const {
    const auto found = held_.find(offset);
    return found != held_.end() && found->second.end == offset + bytes &&
           found->second.contents == contents;
  }

  ValueId Read(ValueId value) const {
    Require(Holds(Offset(value), program_.type(value).bytes(), contents_[value]),
            "{} is overwritten before it is read", program_.name(value));
    return contents_[value];
  }

  void Write(ValueId value, ValueId contents) {
    const int64_t limit = Offset(value) < kHostOffset ? plan_.memory.total - plan_.memory.workspace
                                                      : kHostOffset + plan_.memory.on_host;
    Require(Offset(value) >= kArenaAlignment && Offset(value) % kArenaAlignment == 0 &&
                End(value) <= limit,
            "{} is misaligned or out of bounds", program_.name(value));
    auto first = held_.lower_bound(Offset(value));
    if (first != held_.begin() && std::prev(first)->second.end > Offset(value)) --first;
    held_.erase(first, held_.lower_bound(End(value)));
    held_[Offset(value)] = {End(value), contents};
    contents_[value] = contents;
  }

  using Operands = std::vector<std::pair<std::string, ValueId>>;
  static Operands WithData(const std::vector<Slot>& slots, const std::vector<Values>& values) {
    Operands operands;
    for (size_t i = 0; i < slots.size(); ++i) {
      for (const ValueId value : slots[i].shape_only ? Values() : values[i]) {
        operands.emplace_back(slots[i].name, value);
      }
    }
    return operands;
  }

  void RunKernel(const Op& op) {
    const Operands inputs = WithData(op.def->inputs, op.inputs);
    const Operands outputs = WithData(op.def->outputs, op.outputs);
    for (const auto& input : inputs) Read(input.second);
    for (const auto& output : outputs) {
      for (const auto& input : inputs) {
        const bool declared = std::ranges::any_of(op.def->overwrites, [&](const Overwrite& pair) {
          return pair.output == output.first && pair.input == input.first;
        });
        Require(!Overlap(output.second, input.second) ||
                    (declared && Coincide(output.second, input.second)),
                "{} overlaps the input {}", program_.name(output.second),
                program_.name(input.second));
      }
      Write(output.second, output.second);
    }
    // Which fails if two outputs overlap.
    for (const auto& output : outputs) Read(output.second);
  }

  void Step(const Task& task) {
    if (task.kind == Task::Kind::kKernel) return RunKernel(*task.op);
    if (task.kind == Task::Kind::kJoin) return;
    const ValueId contents = Read(task.source);
    if (task.kind == Task::Kind::kBranch || task.kind == Task::Kind::kRepeat) return;
    const bool coincide = Coincide(task.source, task.target);
    Require(coincide || (task.kind != Task::Kind::kView && !Overlap(task.source, task.target)),
            "{} is misplaced against {}", program_.name(task.target), program_.name(task.source));
    Write(task.target, contents);
  }

  const ExecutionPlan& plan_;
  const PlannedProgram& planned_;
  const Program& program_;
  // By value: the value that first computed what it holds.
  Values contents_;
  std::map<int64_t, Held> held_;
};

}  // namespace

std::string FaultInPlan(const ExecutionPlan& plan) {
  std::mt19937 random(1);
  try {
    for (const PlannedProgram* planned : {&plan.startup, &plan.main}) {
      const bool branches = std::ranges::any_of(planned->program.ops, IsConditional);
      for (int round = 0; round < (branches ? 10 : 1); ++round) {
        Simulation(plan, *planned).Run([&] { return round < 2 ? round == 0 : random() % 2 == 0; });
      }
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace shakedown
