#include <cmath>

#include "graph/half_float.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

double Rounded(double number, DType dtype) {
  return Numbers(Downcast(Floats({1}, {number}), dtype))[0];
}

TEST(HalfFloat, EveryNumberSurvivesUpcasting) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (int bits = 0; bits <= 0xFFFF; ++bits) {
      const float fp32 = ToFloat(bits, dtype);
      const HostTensor back = Downcast(Floats({1}, {fp32}), dtype);
      const uint16_t found = back.As<uint16_t>()[0];
      ASSERT_TRUE(std::isnan(fp32) ? std::isnan(ToFloat(found, dtype)) : found == bits) << bits;
    }
  }
}

TEST(HalfFloat, RoundsToNearestAndTiesToEven) {
  EXPECT_EQ(Rounded(2049, DType::kFloat16), 2048);
  EXPECT_EQ(Rounded(2051, DType::kFloat16), 2052);
  EXPECT_EQ(Rounded(65519, DType::kFloat16), 65504);
  EXPECT_EQ(Rounded(65520, DType::kFloat16), INFINITY);
  EXPECT_EQ(Rounded(0x1.8p-24, DType::kFloat16), 0x1p-23);
  EXPECT_EQ(Rounded(257, DType::kBFloat16), 256);
  EXPECT_EQ(Rounded(-259, DType::kBFloat16), -260);
}

}  // namespace
}  // namespace shakedown
