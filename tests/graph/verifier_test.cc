#include "graph/verifier.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

Program Sample() {
  return Parse(R"(feed %x: f32[2]  state %s: f32[2]  feed %c: bool[1]
      relu(X=%x) -> (Out=%a)
      elementwise_add(X=%a, Y=%s) -> (Out=%s#1)
      if %c { exp(X=%a) -> (Out=%inner)  yield %inner } else %a -> %b
      store %s#1
      output %b)");
}

void ExpectCaught(std::string_view message, const std::function<void(Program&)>& damage) {
  Program program = Sample();
  damage(program);
  EXPECT_ERROR(kInvalidArgument, message, Verify(program));
}

TEST(Verifier, CatchesEachKindOfDamage) {
  ExpectCaught("a is read before it is written", [](Program& p) { std::swap(p.ops[0], p.ops[1]); });
  ExpectCaught("a is written twice", [](Program& p) { p.ops[1].outputs = p.ops[0].outputs; });
  ExpectCaught("a is f32[3] but must be f32[2]",
               [](Program& p) { p.values[p.Find("a")].type.shape = {3}; });
  ExpectCaught("inner is read outside the block",
               [](Program& p) { p.outputs = {p.Find("inner")}; });
  ExpectCaught("input X is missing", [](Program& p) { p.ops[0].inputs[0].clear(); });
  ExpectCaught("there is no value 99", [](Program& p) { p.ops[0].inputs[0] = {99}; });
  ExpectCaught("it yields 0 value(s)", [](Program& p) { p.ops[2].yields.clear(); });
  ExpectCaught("no op writes the new value of s",
               [](Program& p) { p.state[0].out = p.state[0].in; });
}

TEST(Verifier, StateKeepsItsType) {
  EXPECT_ERROR(kInvalidArgument, "s is f32[3] but must be f32[2]",
               Parse("state %s: f32[2]  fill_constant() {shape=[3]} -> (Out=%s#1)  store %s#1"));
}

}  // namespace
}  // namespace shakedown
