// The environment variables.

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "tests/emulator/device_work.h"

namespace emulator {
namespace {

// Some settings are read only once, so each case runs in a new process.
class Settings : public testing::Test {
 protected:
  Settings() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

template <typename Report>
[[noreturn]] void PrintWith(const char* name, const char* value, const Report& report) {
  setenv(name, value, 1);
  std::fputs(("<" + report() + ">").c_str(), stderr);
  _exit(0);
}

#define EXPECT_REPORT(name, value, report, expected) \
  EXPECT_EXIT(PrintWith(name, value, report), testing::ExitedWithCode(0), "<" expected ">")

std::string PhysicalDevices() {
  setenv("EMULATOR_DEVICES", "4", 1);
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaErrorNoDevice) return "none";
  std::string devices;
  for (int i = 0; cudaSetDevice(i) == cudaSuccess; ++i) devices += std::to_string(PhysicalDevice());
  return devices + " of " + std::to_string(count);
}

// The statuses of a small allocation, and of one that is too big until the small one is freed.
std::string Allocations() {
  void* first = nullptr;
  void* next = nullptr;
  std::string statuses = std::to_string(cudaMalloc(&first, 1 << 20));
  size_t free = 0;
  cudaMemGetInfo(&free, nullptr);
  statuses += " " + std::to_string(cudaMalloc(&next, free + 1));
  cudaFree(first);
  return statuses + " " + std::to_string(cudaMalloc(&next, free + 1));
}

// The statuses of three calls, and then the last error twice.
std::string Statuses() {
  std::string statuses;
  for (int i = 0; i < 3; ++i) statuses += std::to_string(cudaSetDevice(0)) + " ";
  statuses += std::to_string(cudaGetLastError()) + " ";
  return statuses + std::to_string(cudaGetLastError());
}

TEST_F(Settings, VisibleDevicesAreRenumbered) {
  EXPECT_REPORT("CUDA_VISIBLE_DEVICES", "3,1", PhysicalDevices, "31 of 2");
  EXPECT_REPORT("CUDA_VISIBLE_DEVICES", "2,4,1", PhysicalDevices, "2 of 1");
  EXPECT_REPORT("CUDA_VISIBLE_DEVICES", "", PhysicalDevices, "none");
  EXPECT_REPORT("CUDA_VISIBLE_DEVICES", "-1", PhysicalDevices, "none");
  EXPECT_REPORT("CUDA_VISIBLE_DEVICES", "1,1", PhysicalDevices, "none");
}

TEST_F(Settings, MemoryRunsOut) {
  // The context takes 300 MiB of it.
  EXPECT_REPORT("EMULATOR_MEMORY", "320000000", Allocations, "0 2 0");
  EXPECT_REPORT("EMULATOR_MEMORY", "1000000", Allocations, "2 2 2");
  EXPECT_DEATH(PrintWith("EMULATOR_MEMORY", "1G", Allocations), "is not a number");
}

TEST_F(Settings, CallsFailOnRequest) {
  EXPECT_REPORT("EMULATOR_FAIL", "cudaSetDevice=46", Statuses, "46 46 46 46 0");
  EXPECT_REPORT("EMULATOR_FAIL", "cudaSetDevice=46@2", Statuses, "0 46 0 46 0");
  EXPECT_REPORT("EMULATOR_FAIL", "cudaSetDevice=1@1,cudaSetDevice=2@3", Statuses, "1 0 2 2 0");
  EXPECT_REPORT("EMULATOR_FAIL", "cudaMalloc=2", Statuses, "0 0 0 0 0");
  EXPECT_DEATH(PrintWith("EMULATOR_FAIL", "cudaSetDevice", Statuses), "wants function=status");
}

TEST_F(Settings, CallsAreLogged) {
  const std::string path = testing::TempDir() + "emulator-log-" + std::to_string(getpid());
  setenv("EMULATOR_LOG", path.c_str(), 1);
  cudaSetDevice(0);
  cudaFree(nullptr);
  unsetenv("EMULATOR_LOG");
  std::ostringstream log;
  log << std::ifstream(path).rdbuf();
  std::remove(path.c_str());
  EXPECT_EQ(log.str(), "cudaSetDevice 0\ncudaFree\n");
}

}  // namespace
}  // namespace emulator
