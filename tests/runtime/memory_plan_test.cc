#include <algorithm>
#include <random>
#include <set>

#include "runtime/memory_profile.h"
#include "runtime/packing.h"
#include "tests/support/assertions.h"
#include "tests/support/plan_checker.h"
#include "tests/support/random_program.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

// The meaning of a program with no plan at all: each op runs alone, on tensors of its own.
void Interpret(const Program& program, const std::vector<Op>& ops,
               std::map<ValueId, HostTensor>& tensors) {
  for (const Op& op : ops) {
    const Values inputs = Flatten(op.inputs);
    const Values outputs = Flatten(op.outputs);
    if (IsConditional(op)) {
      const bool runs = tensors.at(inputs[0]).At(0) != 0;
      if (runs) Interpret(program, op.body, tensors);
      for (size_t i = 0; i < outputs.size(); ++i)
        tensors[outputs[i]] = tensors.at(runs ? op.yields[i] : inputs[i + 1]);
      continue;
    }
    Program alone{.values = program.values, .ops = {op}, .outputs = outputs};
    Tensors feeds;
    for (const ValueId input : inputs) {
      if (std::ranges::count(alone.feeds, input) > 0) continue;
      alone.feeds.push_back(input);
      feeds.push_back(tensors.at(input));
    }
    const Tensors results = Runner(alone, {.in_place = false}).Step(feeds);
    for (size_t i = 0; i < outputs.size(); ++i) tensors[outputs[i]] = results[i];
  }
}

TEST(MemoryPlan, RandomProgramsPassTheCheckerAndKeepTheirMeaning) {
  for (unsigned seed = 0; seed < 300 && !HasFailure(); ++seed) {
    const Program program = RandomProgram(seed).Build();
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, ToText(program)));
    const TensorType row{DType::kFloat32, {RandomProgram::kRow}};
    // As built, and after a trip through each file form.
    for (const Program& form : {program, Parse(ToText(program)),
                                Import(Export(program), Ops(), {.outputs = {"result"}})}) {
      Runner runner(form);
      std::map<std::string, HostTensor> state;
      for (const char* name : {"p", "q", "r"}) {
        state[name] = RandomTensor(row, state.size());
        if (runner.plan().layout.places.contains(name)) runner.SetState(name, state[name]);
      }
      for (int step = 0; step < 2; ++step) {
        std::map<ValueId, HostTensor> tensors = {{program.feeds[0], RandomTensor(row, 10 + step)}};
        for (const State& variable : program.state) tensors[variable.in] = state[variable.name];
        Interpret(program, program.ops, tensors);
        EXPECT_TRUE(Close(Numbers(runner.Step({tensors[program.feeds[0]]})[0]),
                          Numbers(tensors[program.outputs[0]]), 0));
        for (const State& variable : program.state) {
          if (variable.out == kNoValue) continue;
          state[variable.name] = tensors[variable.out];
          EXPECT_TRUE(Close(Numbers(runner.executor().ReadState(variable.name)),
                            Numbers(state[variable.name]), 0));
        }
      }
    }
  }
}

constexpr const char* kTraining = R"(feed %x: f32[64,64]  param %w: f32[64,64]  state %rate: f32[1]
    matmul_v2(X=%x, Y=%w) -> (Out=%a)
    relu(X=%a) -> (Out=%b)
    reshape2(X=%b) {shape=[-1]} -> (Out=%flat, XShape=%shape)
    exp(X=%flat) -> (Out=%c)
    fill_any_like(X=%x) -> (Out=%zeros)
    sgd(Param=%w, Grad=%zeros, LearningRate=%rate) -> (ParamOut=%w#1)
    store %w#1
    output %c)";

TEST(MemoryProfile, ListsAtThePeakWhatIsReadLaterInBytesOfItsOwn) {
  for (unsigned seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const ExecutionPlan plan = PlanExecution({}, RandomProgram(seed).Build(), Kernels());
    const PlannedProgram& step = plan.main;
    const int peak = ProfileMemory(step).peak_task;
    std::map<int64_t, int64_t> places;
    for (const LiveValue& live : AliveDuring(step, peak))
      EXPECT_TRUE(places.emplace(step.memory.offsets[live.value], live.bytes).second);
    int64_t end = plan.layout.end;
    int64_t bytes = 0;
    for (const auto& [offset, size] : places) {
      EXPECT_GE(offset, std::exchange(end, offset + size));
      bytes += size;
    }
    EXPECT_EQ(bytes, step.memory.live_bytes);

    std::set<ValueId> written(step.program.feeds.begin(), step.program.feeds.end());
    for (int task = 0; task < std::ssize(step.tasks); ++task) {
      for (const ValueId value : task <= peak ? Writes(step.tasks[task]) : Values())
        written.insert(value);
      for (const ValueId value : task >= peak ? Reads(step.tasks[task]) : Values()) {
        const int64_t offset = step.memory.offsets[value];
        EXPECT_TRUE(!written.contains(value) || offset < plan.layout.end ||
                    places.contains(offset));
      }
    }
  }
}

TEST(MemoryPlan, ReusesBytesAndUpdatesStateInPlace) {
  const ExecutionPlan plan = PlanExecution({}, Parse(kTraining), Kernels());
  const auto offset = [&](const char* name) {
    return plan.main.memory.offsets[plan.main.program.Find(name)];
  };
  EXPECT_EQ(offset("c"), offset("a"));
  EXPECT_EQ(offset("w"), plan.layout.places.at("w").offset);
  EXPECT_EQ(offset("shape"), kNoOffset);
  // `x` is needed only for its shape by then, so `zeros` takes its bytes.
  EXPECT_EQ(plan.memory.temporaries, 2 * 64 * 64 * 4);
  EXPECT_EQ(plan.memory.parameters, 64 * 64 * 4);
  const MemoryBreakdown& memory = plan.memory;
  EXPECT_EQ(memory.total,
            memory.parameters + memory.other_state + memory.temporaries + memory.workspace);
}

TEST(MemoryPlan, AConditionalBlockUpdatesStateInItsOwnPlace) {
  const ExecutionPlan plan = PlanExecution({}, Parse(R"(state %on: bool[1]  state %rate: f32[1]
      param %w: f32[64,64]  state %sum: f32[64,64]
      if %on {
        sgd(Param=%w, Grad=%sum, LearningRate=%rate) -> (ParamOut=%w#1)
        fill_any_like(X=%sum) -> (Out=%sum#1)
        yield [%w#1, %sum#1]
      } else [%w, %sum] -> [%w#2, %sum#2]
      store %w#2  store %sum#2)"),
                                           Kernels());
  EXPECT_EQ(FaultInPlan(plan), "");
  EXPECT_EQ(plan.memory.temporaries, 0);
}

TEST(MemoryPlan, NeedsNoWorkspaceWhereNoKernelDoes) {
  EXPECT_EQ(PlanExecution({}, Parse("feed %x: f32[9]  relu(X=%x) -> (Out=%y)"), Kernels())
                .memory.workspace,
            0);
}

TEST(PlanChecker, CatchesPlantedFaults) {
  const auto fault_after = [](const char* moved, const char* onto, int64_t shift) {
    ExecutionPlan plan = PlanExecution({}, Parse(kTraining), Kernels());
    std::vector<int64_t>& offsets = plan.main.memory.offsets;
    offsets[plan.main.program.Find(moved)] = offsets[plan.main.program.Find(onto)] + shift;
    return FaultInPlan(plan);
  };
  EXPECT_EQ(fault_after("a", "a", 0), "");
  EXPECT_TRUE(Contains(fault_after("zeros", "c", 0), "c is overwritten"));
  EXPECT_TRUE(Contains(fault_after("a", "x", 0), "a overlaps the input x"));
  EXPECT_TRUE(Contains(fault_after("b", "a", -256), "b overlaps the input a"));
  EXPECT_TRUE(Contains(fault_after("flat", "x", 0), "flat is misplaced"));
  EXPECT_TRUE(Contains(fault_after("zeros", "zeros", 1 << 20), "out of bounds"));
}

// Enough intervals that both ways of packing are used.
TEST(Packing, IntervalsAliveTogetherNeverOverlap) {
  std::mt19937 random(5);
  std::vector<LiveInterval> intervals;
  intervals.reserve(18000);
  for (int time = 0; time < 18000; ++time) {
    intervals.push_back({static_cast<int64_t>(1 + random() % 100) * 256, time,
                         time + static_cast<int>(random() % 60)});
  }
  const Packing packing = Pack(intervals);
  for (size_t i = 0; i < intervals.size(); ++i) {
    ASSERT_LE(packing.offsets[i] + intervals[i].bytes, packing.bytes);
    for (size_t j = i + 1; j < intervals.size() && intervals[j].first <= intervals[i].last; ++j) {
      ASSERT_TRUE(packing.offsets[i] + intervals[i].bytes <= packing.offsets[j] ||
                  packing.offsets[j] + intervals[j].bytes <= packing.offsets[i]);
    }
  }
  EXPECT_GE(packing.bytes, PeakLiveBytes(intervals));
  EXPECT_LE(packing.bytes, PeakLiveBytes(intervals) * 3 / 2);
}

}  // namespace
}  // namespace shakedown
