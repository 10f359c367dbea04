#include "ops/fusion/canonicalize.h"

#include <random>

#include "base/strings.h"
#include "graph/backward.h"
#include "graph/verifier.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

int64_t CountOps(const Program& program, std::string_view name) {
  return std::ranges::count_if(program.ops, [&](const Op& op) { return op.def->name == name; });
}

OpView FirstOp(const Program& program, std::string_view name) {
  const auto found =
      std::ranges::find_if(program.ops, [&](const Op& op) { return op.def->name == name; });
  Require(found != program.ops.end(), "the program has no op {}", name);
  return {program, *found};
}

// Returns the canonical form, once it has given the program's outputs.
Program CheckedCanonical(const Program& program) {
  Program canonical = program;
  Canonicalize(canonical, Ops());
  Verify(canonical);
  Tensors feeds;
  for (const ValueId feed : program.feeds) feeds.push_back(RandomTensor(program.type(feed), feed));
  const Tensors expected = Runner(program).Step(feeds);
  const Tensors actual = Runner(canonical).Step(feeds);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_TRUE(Close(Numbers(actual[i]), Numbers(expected[i]), 1e-4, 1)) << "output " << i << "\n"
                                                                          << ToText(canonical);
  return canonical;
}

// Attention as libraries write it out, with a seeded choice at each step.
class RandomAttention {
 public:
  explicit RandomAttention(unsigned seed) : random_(seed), builder_(Ops()) {}

  bool has_heads() const { return has_heads_; }
  bool is_only_causal() const { return mask_ == 1; }

  Program Build(bool with_backward) {
    const int64_t length = 3 + Pick(60);
    const bool scales_queries = Pick(2) == 0;
    const bool by_rows = Pick(2) == 0;
    ValueId q = Heads(length, true);
    const ValueId k = Heads(length, by_rows);
    const ValueId v = Heads(length, true);
    const Values sources = builder_.program().feeds;
    if (scales_queries) q = Apply("scale", q, {{"scale", 0.4}});
    ValueId x = builder_.Emit("matmul", {{"X", q}, {"Y", k}},
                              {{"transpose_Y", by_rows}, {"alpha", Pick(2) == 0 ? 1.0 : 0.5}});
    if (!scales_queries) x = Apply("scale", x, {{"scale", 0.6}});
    if (!with_backward && Pick(4) == 0) x = Apply("scale", Apply("tanh", x), {{"scale", 3.0}});
    x = Apply("softmax", Masked(x, length));
    if (Pick(2) == 0) {
      x = Apply("dropout", x,
                {{"dropout_prob", 0.25}, {"dropout_implementation", "upscale_in_train"}});
    }
    x = builder_.Emit("matmul_v2", {{"X", x}, {"Y", v}});
    if (has_heads_) x = Apply("transpose2", x, {{"axis", Ints{0, 2, 1, 3}}});
    x = Apply("square", x);
    builder_.Output(x);
    if (with_backward) {
      for (const ValueId gradient :
           AppendBackward(builder_, Apply("reduce_sum", x, {{"reduce_all", true}}), sources))
        builder_.Output(Apply("tanh", gradient));
    }
    return std::move(builder_).Finish();
  }

 private:
  int Pick(unsigned count) { return static_cast<int>(random_() % count); }
  ValueId Apply(const char* op, ValueId x, const Attributes& attributes = {}) {
    return builder_.Emit(op, {{"X", x}}, attributes);
  }
  ValueId Feed(const Shape& shape) {
    return builder_.Feed(fmt::format("in{}", builder_.program().feeds.size()),
                         {DType::kFloat32, shape});
  }

  ValueId Heads(int64_t length, bool by_rows) {
    if (!has_heads_) return Feed(by_rows ? Shape{3, length, 4} : Shape{3, 4, length});
    return Apply("transpose2", Feed({3, length, 2, 4}),
                 {{"axis", by_rows ? Ints{0, 2, 1, 3} : Ints{0, 2, 3, 1}}});
  }

  // None, a causal one, one of padding, or both. Padding may hide all that a query would see.
  ValueId Masked(ValueId x, int64_t length) {
    const auto add = [&](ValueId mask) {
      x = Pick(2) == 0 ? builder_.Emit("elementwise_add", {{"X", x}, {"Y", mask}})
                       : builder_.Emit("elementwise_add", {{"X", mask}, {"Y", x}});
    };
    if (mask_ % 2 == 1) {
      const ValueId ones =
          builder_.Emit("fill_constant", {}, {{"shape", Ints{length, length}}, {"value", 1}});
      add(Apply("scale", Apply("tril_triu", ones, {{"lower", true}}),
                {{"scale", 1e9}, {"bias", -1e9}}));
    }
    if (mask_ >= 2) {
      const ValueId padding =
          Apply("floor", Feed(has_heads_ ? Shape{3, 1, 1, length} : Shape{3, 1, length}));
      add(Apply("scale", padding, {{"scale", 1e9}}));
    }
    return x;
  }

  std::mt19937 random_;
  Builder builder_;
  bool has_heads_ = Pick(4) > 0;
  int mask_ = Pick(4);
};

TEST(Canonicalization, FindsAttentionWithAndWithoutItsBackwardPass) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    RandomAttention random(seed);
    const Program program = random.Build(seed % 2 == 1);
    SCOPED_TRACE(ToText(program));
    const Program canonical = CheckedCanonical(program);
    ASSERT_EQ(CountOps(canonical, "scaled_dot_product_attention"), 1);
    EXPECT_EQ(CountOps(canonical, "scaled_dot_product_attention_grad"), seed % 2);
    for (const char* gone : {"softmax", "matmul", "matmul_v2", "dropout"})
      EXPECT_EQ(CountOps(canonical, gone), 0) << gone;
    EXPECT_TRUE(!random.has_heads() || CountOps(canonical, "transpose2") == 0) << ToText(canonical);
    const OpView fused = FirstOp(canonical, "scaled_dot_product_attention");
    EXPECT_EQ(fused.Bool("causal") && !fused.Has("Mask"), random.is_only_causal());
  }
}

constexpr const char* kHeads =
    R"(feed %q: f32[2,3,5,4]  feed %k: f32[2,3,5,4]  feed %v: f32[2,3,5,4]
    matmul_v2(X=%q, Y=%k) {trans_y=true} -> (Out=%s) )";

TEST(Canonicalization, LeavesWhatOnlyLooksLikeAttention) {
  const std::string end = " matmul_v2(X=%p, Y=%v) -> (Out=%o)  output %o";
  for (const std::string& rest :
       Strings{"softmax(X=%s) {axis=2} -> (Out=%p)" + end,
               "softmax(X=%s) -> (Out=%p)" + end + "  output %p",
               "softmax(X=%s) -> (Out=%p)  relu(X=%s) -> (Out=%r)" + end + "  output %r",
               "softmax(X=%s) -> (Out=%w)  dropout(X=%w) -> (Out=%p)" + end,
               "scale(X=%s) {scale=0} -> (Out=%t)  softmax(X=%t) -> (Out=%p)" + end,
               "softmax(X=%s) -> (Out=%w)  transpose2(X=%w) {axis=[0,1,3,2]} -> (Out=%p)" + end}) {
    EXPECT_EQ(CountOps(CheckedCanonical(Parse(kHeads + rest)), "softmax"), 1) << rest;
  }
}

TEST(Canonicalization, TakesOnlyTheExactTriangleAsCausal) {
  for (const auto& [attributes, causal] : {std::pair("diagonal=1, lower=false", true),
                                           {"diagonal=2, lower=false", false},
                                           {"diagonal=-1, lower=true", false}}) {
    const Program canonical = CheckedCanonical(Parse(
        kHeads +
        fmt::format(
            R"(fill_constant() {{shape=[1,1,8,8], value=-1e4}} -> (Out=%a)  tril_triu(X=%a) {{{}}} -> (Out=%b)
        slice(Input=%b) {{axes=[2,3], starts=[0,0], ends=[5,5]}} -> (Out=%m)  elementwise_add(X=%s, Y=%m) -> (Out=%t)
        softmax(X=%t) -> (Out=%p)  matmul_v2(X=%p, Y=%v) -> (Out=%o)  output %o)",
            attributes)));
    EXPECT_EQ(FirstOp(canonical, "scaled_dot_product_attention").Bool("causal"), causal)
        << attributes;
  }
}

// A layer of transformers' Llama, with eager attention.
std::string WrittenOutLlama() {
  std::string text =
      R"(feed %x: f32[2,6,16]  feed %gain: f32[16]  feed %cos: f32[1,1,6,4]  feed %sin: f32[1,1,6,4]
    feed %wq: f32[16,16]  feed %wk: f32[16,8]  feed %wv: f32[16,8]  feed %wg: f32[16,24]  feed %wu: f32[16,24]
    pow(X=%x) {factor=2} -> (Out=%a)  reduce_mean(X=%a) {dim=[-1], keep_dim=true} -> (Out=%b)
    scale(X=%b) {bias=1e-5} -> (Out=%c)  rsqrt(X=%c) -> (Out=%d)  elementwise_mul(X=%x, Y=%d) -> (Out=%e)
    elementwise_mul(X=%gain, Y=%e) -> (Out=%n) )";
  for (const char name : {'q', 'k', 'v'}) {
    text += fmt::format(
        R"(matmul_v2(X=%n, Y=%w{0}) -> (Out=%{0}0)  reshape2(X=%{0}0) {{shape=[2,6,-1,4]}} -> (Out=%{0}1)
      transpose2(X=%{0}1) {{axis=[0,2,1,3]}} -> (Out=%{0}2) )",
        name);
    if (name != 'v') {
      text += fmt::format(R"(slice(Input=%{0}2) {{axes=[3], starts=[0], ends=[2]}} -> (Out=%{0}3)
        slice(Input=%{0}2) {{axes=[3], starts=[2], ends=[9]}} -> (Out=%{0}4)  scale(X=%{0}4) {{scale=-1}} -> (Out=%{0}5)
        concat(X=[%{0}5, %{0}3]) {{axis=-1}} -> (Out=%{0}6)  elementwise_mul(X=%{0}2, Y=%cos) -> (Out=%{0}7)
        elementwise_mul(X=%{0}6, Y=%sin) -> (Out=%{0}8)  elementwise_add(X=%{0}7, Y=%{0}8) -> (Out=%{0}9) )",
                          name);
    }
    if (name == 'q') continue;
    text += fmt::format(R"(unsqueeze2(X=%{0}{1}) {{axes=[2]}} -> (Out=%{0}a)
      expand_v2(X=%{0}a) {{shape=[2,2,2,6,4]}} -> (Out=%{0}b)  reshape2(X=%{0}b) {{shape=[2,4,6,4]}} -> (Out=%{0}c) )",
                        name, name == 'v' ? 2 : 9);
  }
  return text +
         R"(transpose2(X=%kc) {axis=[0,1,3,2]} -> (Out=%kt)  matmul_v2(X=%q9, Y=%kt) -> (Out=%s)
    fill_constant() {shape=[], value=2} -> (Out=%root)  elementwise_div(X=%s, Y=%root) -> (Out=%t)
    softmax(X=%t) -> (Out=%p)  matmul_v2(X=%p, Y=%vc) -> (Out=%o)  transpose2(X=%o) {axis=[0,2,1,3]} -> (Out=%f)
    reshape2(X=%f) {shape=[2,6,16]} -> (Out=%h)  matmul_v2(X=%h, Y=%wg) -> (Out=%g)  silu(X=%g) -> (Out=%gate)
    matmul_v2(X=%h, Y=%wu) -> (Out=%u)  elementwise_mul(X=%gate, Y=%u) -> (Out=%out)  output %out)";
}

TEST(Canonicalization, GivesAWrittenOutLlamaTheOpsOfTheBuiltInOne) {
  const Program canonical = CheckedCanonical(Parse(WrittenOutLlama()));
  Strings names;
  for (const Op& op : canonical.ops) {
    if (!op.def->view) names.push_back(op.def->name);
  }
  EXPECT_EQ(Join(names, " "),
            "rms_norm matmul_v2 rotary_embedding matmul_v2 rotary_embedding matmul_v2 "
            "scaled_dot_product_attention matmul_v2 matmul_v2 gated_activation");
  EXPECT_EQ(FirstOp(canonical, "scaled_dot_product_attention").Dims("K")[2], 2);
}

TEST(Canonicalization, LetsCudnnDrawOnlyAMaskThatNoWrittenOutOpDrawsToo) {
  const std::string attention = R"(softmax(X=%s) -> (Out=%w)
      dropout(X=%w) {dropout_implementation="upscale_in_train", random_id=7} -> (Out=%p)
      matmul_v2(X=%p, Y=%v) -> (Out=%o)  output %o )";
  for (const auto& [rest, portable] : {std::pair("", false),
                                       {"dropout(X=%q) {random_id=7} -> (Out=%again)", true},
                                       {"relu(X=%o) -> (Out=%gradient) @backward", true}}) {
    const Program canonical = CheckedCanonical(Parse(kHeads + attention + rest));
    EXPECT_EQ(FirstOp(canonical, "scaled_dot_product_attention").Bool("portable_dropout"), portable)
        << rest;
  }
}

TEST(Canonicalization, LetsNoGradientThroughADetachedValue) {
  for (const bool detached : {false, true}) {
    Builder builder(Ops());
    const ValueId w = builder.Load("w", {DType::kFloat32, {4}}, true);
    const ValueId gate = builder.Emit("silu", {{"X", w}});
    if (detached) builder.StopGradient(gate);
    builder.Output(builder.Emit("elementwise_mul", {{"X", gate}, {"Y", w}}));
    Program program = std::move(builder).Finish();
    Canonicalize(program, Ops());
    EXPECT_EQ(CountOps(program, "silu"), detached ? 1 : 0);
  }
}

}  // namespace
}  // namespace shakedown
