#include "graph/serialization.h"
#include "tests/support/assertions.h"
#include "tests/support/random_program.h"
#include "tests/support/runner.h"

namespace shakedown {

namespace {

constexpr const char* kEveryField = R"(feed %x: f32[2,2]
param %w: f32[2,2]
assign_value() {shape=[2,2], tensor=dense f32[2,2] [1,-0.5,3,4]} -> (Out=%c: f32[2,2])
matmul_v2(X=%x, Y=%c) {trans_y=true} -> (Out=%w@GRAD: f32[2,2]) @backward @recomputed @stage(1) @scope("layers.3.mlp")
output %w@GRAD
)";

TEST(Serialization, KeepsEveryFieldOfTheIr) {
  Program program = Parse(kEveryField);
  program.state[0].on_host = program.state[0].is_tied_copy = true;
  program.values[program.state[0].in].stop_gradient = true;
  program.ops[1].call_stack = std::make_shared<const Strings>(Strings{"train.py, line 7"});
  const Program loaded = StoredProgram(Serialize(program)).Load(Ops());
  EXPECT_EQ(ToText(loaded), kEveryField);
  EXPECT_TRUE(loaded.state[0].on_host && loaded.state[0].is_tied_copy);
  EXPECT_FALSE(loaded.IsTrainable(loaded.state[0]));
  EXPECT_EQ(loaded.values[loaded.outputs[0]].gradient_of, "w");
  EXPECT_EQ(*loaded.ops[1].call_stack, *program.ops[1].call_stack);
  EXPECT_EQ(loaded.values[loaded.Find("c")].contents, program.values[program.Find("c")].contents);
  EXPECT_EQ(Describe(loaded, loaded.ops[1]), "op matmul_v2 (writes w@GRAD) in layers.3.mlp");
}

TEST(Serialization, RandomProgramsKeepTheirTextAndTheirMemoryPlan) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    const Program program = RandomProgram(seed).Build();
    const Program loaded = StoredProgram(Serialize(program)).Load(Ops());
    ASSERT_EQ(ToText(loaded), ToText(program)) << seed;
    EXPECT_EQ(PlanExecution({}, loaded, Kernels()).main.memory.offsets,
              PlanExecution({}, program, Kernels()).main.memory.offsets)
        << seed;
  }
}

TEST(Serialization, CopiesOfAProgramShareTheirConstants) {
  const std::vector<Program> copies(2, Parse(kEveryField));
  const HostTensor* const table = OpView(copies[0], copies[0].ops[0]).Dense("tensor");
  ASSERT_NE(table, nullptr);
  EXPECT_EQ(OpView(copies[1], copies[1].ops[0]).Dense("tensor"), table);
}

TEST(Serialization, ADamagedProgramIsRefusedOrValid) {
  const std::string bytes = Serialize(Parse(kEveryField));
  int refused = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    for (const int flip : {0x01, 0x0C, 0x80}) {
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] ^ flip);
      try {
        PlanExecution({}, StoredProgram(damaged).Load(Ops()), Kernels());
      } catch (const Error& error) {
        EXPECT_NE(error.type(), ErrorType::kFatal) << at << ": " << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, std::ssize(bytes));
}

}  // namespace

}  // namespace shakedown
