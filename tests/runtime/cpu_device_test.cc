#include "runtime/cpu/cpu_device.h"

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace shakedown {
namespace {

TEST(CpuDevice, ItsDescriptionLeavesDisabledInstructionSetsOff) {
  hwy::DisableTargets(HWY_AVX2 - 1);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  const size_t chosen = hwy::GetChosenTarget().GetIndex();
  EXPECT_EQ(CpuDevice().Description().find("AVX3"), std::string::npos);
  EXPECT_EQ(hwy::GetChosenTarget().GetIndex(), chosen);
  hwy::DisableTargets(0);
}

}  // namespace
}  // namespace shakedown
