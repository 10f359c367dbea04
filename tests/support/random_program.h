#pragma once

#include <algorithm>
#include <random>

#include "graph/builder.h"
#include "tests/support/runner.h"

namespace shakedown {

// Programs full of what makes planning hard: views, in-place ops, state that is swapped or read
// after its update, and nested blocks.
class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed), builder_(Ops()) {}

  Program Build() && {
    for (const char* name : {"p", "q", "r"})
      pool_.push_back(builder_.Load(name, {DType::kFloat32, {kRow}}));
    pool_.push_back(builder_.Feed("x", {DType::kFloat32, {kRow}}));
    const auto given = std::ssize(pool_);
    AddOps(5 + Below(30), 0);

    Values written(pool_.begin() + given, pool_.end());
    std::ranges::shuffle(written, random_);
    for (const char* name : {"p", "q", "r", "only_written"}) {
      if (written.size() < 2 || Below(4) == 0) continue;
      builder_.Store(name, written.back());
      written.pop_back();
    }
    builder_.Output(builder_.Name(written.front(), "result"));
    return std::move(builder_).Finish();
  }

  static constexpr int64_t kRow = 70;

 private:
  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  // Mostly recent ones, so that values die young.
  ValueId Pick() { return pool_[pool_.size() - 1 - Below(Below(3) == 0 ? pool_.size() : 3)]; }

  void AddOps(int count, int depth) {
    for (int i = 0; i < count; ++i) {
      for (const ValueId value : AddOp(depth)) {
        // Earlier versions of a variable may take its place in the arena.
        if (Below(3) == 0) builder_.Name(value, std::string(1, static_cast<char>('p' + Below(3))));
        pool_.push_back(value);
      }
    }
  }

  Values AddOp(int depth) {
    const ValueId a = Pick();
    const ValueId b = Pick();
    switch (Below(depth < 2 ? 8 : 7)) {
      case 0:
        return {builder_.Emit("assign", {{"X", a}})};
      case 1:
        return {builder_.Emit("tanh", {{"X", a}})};
      case 2:
        return {builder_.Emit("elementwise_sub", {{"X", a}, {"Y", b}})};
      case 3:
        return {builder_.Emit("sum", {{"X", Values{a, b, Pick()}}})};
      case 4:
        return builder_
            .Add("split", {{"X", builder_.Emit("concat", {{"X", Values{a, b}}})}}, {{"num", 2}})
            .Operands("Out");
      case 5:
        return {builder_.Emit("fill_any_like", {{"X", a}}, {{"value", Below(3)}})};
      case 6: {
        const ValueId rate =
            builder_.Emit("fill_constant", {}, {{"shape", Ints{1}}, {"value", 0.5}});
        const Arguments inputs = {
            {"Param", a}, {"Grad", b}, {"Velocity", Pick()}, {"LearningRate", rate}};
        return Flatten(builder_.Add("momentum", inputs).op().outputs);
      }
      default:
        return AddBlock(a, b, depth);
    }
  }

  Values AddBlock(ValueId a, ValueId b, int depth) {
    const auto mean = [&](ValueId x) { return builder_.Emit("mean", {{"X", x}}); };
    const ValueId left = mean(a);
    const ValueId condition = builder_.Emit("less_than", {{"X", left}, {"Y", mean(b)}});
    const Values old = {Pick(), Pick()};
    const Values outside = pool_;
    builder_.BeginBody();
    AddOps(Below(5), depth + 1);
    const Values yields = {Pick(), Pick()};
    pool_ = outside;
    return builder_.AddConditional(condition, builder_.EndBody(), old, yields);
  }

  std::mt19937 random_;
  Builder builder_;
  Values pool_;
};

}  // namespace shakedown
