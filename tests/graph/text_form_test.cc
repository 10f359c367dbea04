#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

constexpr const char* kCanonical = R"(feed %"odd name/\"x\"": f32[2,4]
param %w: f32[4,4]
state %on: bool[1]
matmul_v2(X=%"odd name/\"x\"", Y=%w) {trans_y=true} -> (Out=%y: f32[2,4])
split(X=%y) {axis=1, sections=[1,3]} -> (Out=[%a: f32[2,1], %b: f32[2,3]]) @backward
if %on {
  scale(X=%w) {bias=0.1d, scale=1e-05} -> (Out=%half: f32[4,4]) @optimize
  yield [%half]
} else [%w] -> [%w#1: f32[4,4]] @optimize
fill_constant() {shape=[3], str_value="-inf"} -> (Out=%fresh: f32[3])
store %w#1
store param %fresh
output %y
)";

TEST(TextForm, PrintsWhatItParsed) { EXPECT_EQ(ToText(Parse(kCanonical)), kCanonical); }

TEST(TextForm, AcceptsCommentsCrlfAndLeftOutTypes) {
  EXPECT_EQ(ToText(Parse("// a comment\r\nfeed %x : f32[ 2 ]\r\nrelu( X = %x )->(Out=%y) // more")),
            "feed %x: f32[2]\nrelu(X=%x) -> (Out=%y: f32[2])\n");
}

TEST(TextForm, NamesTheLineAndTheFault) {
  const std::string feed = "feed %x: f32[2]\n";
  EXPECT_ERROR(kInvalidArgument, "line 2: %z is not defined",
               Parse(feed + "relu(X=%z) -> (Out=%y)"));
  EXPECT_ERROR(kInvalidArgument, "line 2: %y is f32[2]",
               Parse(feed + "relu(X=%x) -> (Out=%y: f32[3])\n\n"));
  EXPECT_ERROR(kInvalidArgument, "%x is defined twice", Parse(feed + "relu(X=%x) -> (Out=%x)"));
  EXPECT_ERROR(kUnimplemented, "unsupported op: gru", Parse(feed + "gru(X=%x) -> (Out=%y)"));
  EXPECT_ERROR(kInvalidArgument, "'f33' is not a data type", Parse("feed %x: f33[2]"));
}

TEST(TextForm, EveryTruncationIsParsedOrRefused) {
  const std::string text = kCanonical;
  int refused = 0;
  for (size_t size = 0; size < text.size(); ++size) {
    try {
      Parse(text.substr(0, size));
    } catch (const Error& error) {
      EXPECT_NE(error.type(), ErrorType::kFatal) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(refused, 400);
}

TEST(TextForm, RefusesBlocksNestedPastTheLimit) {
  std::string text = "feed %c: bool[1]\n";
  for (int i = 0; i < 100000; ++i) text += "if %c {\n";
  EXPECT_ERROR(kInvalidArgument, "nest deeper", Parse(text));
}

}  // namespace
}  // namespace shakedown
