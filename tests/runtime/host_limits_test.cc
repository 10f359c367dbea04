#include "runtime/host_limits.h"

#include <map>

#include "runtime/parallel.h"
#include "tests/support/command.h"

namespace shakedown {
namespace {

CgroupLimits LimitsOf(const std::map<std::string, std::string>& files) {
  const ScratchFolder root;
  for (const auto& [name, text] : files) {
    fs::create_directories(FolderOf(root.path() / name));
    WriteFileAtomically(root.path() / name, text + "\n");
  }
  return CgroupLimits::Read(root.path());
}

TEST(Cgroups, V1UnderSlurmHasTheTightestLimitsAboveTheTask) {
  const CgroupLimits limits = LimitsOf(
      {{"proc/self/cgroup",
        "5:cpuset:/other\n4:memory:/slurm/job_7/task_0\n2:cpu,cpuacct:/a/b\n0::/"},
       {"proc/self/mountinfo",
        "36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755\n"
        "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
        "40 36 0:36 / /sys/fs/cgroup/memory rw shared:12 - cgroup cgroup rw,memory\n"
        "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"},
       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
       {"sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "1000000"},
       {"sys/fs/cgroup/memory/slurm/job_7/memory.stat",
        "rss 0\ntotal_cache 600000\ntotal_rss 30000\ntotal_shmem 4000"},
       {"sys/fs/cgroup/memory/slurm/job_7/task_0/memory.limit_in_bytes", "9223372036854771712"},
       {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us", "250000"},
       {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us", "100000"},
       {"sys/fs/cgroup/cpu,cpuacct/a/b/cpu.cfs_quota_us", "-1"},
       {"sys/fs/cgroup/cpu,cpuacct/a/b/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.free_bytes, 966000);
  EXPECT_EQ(limits.cores, 2.5);
  EXPECT_NE(limits.quota_group, "");
}

TEST(Cgroups, V1InAContainerIsMountedAtItsOwnGroup) {
  const CgroupLimits limits = LimitsOf(
      {{"proc/self/cgroup", "4:memory:/docker/1f3a"},
       {"proc/self/mountinfo",
        "40 36 0:36 /docker/1f3a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory"},
       {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
       {"sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 5000\ntotal_rss 1000"}});
  EXPECT_EQ(limits.free_bytes, 4000);
  EXPECT_EQ(limits.quota_group, "");
}

TEST(Cgroups, V2HasLimitsUnlessTheySayMax) {
  const CgroupLimits limits =
      LimitsOf({{"proc/self/cgroup", "0::/pod/box:1"},
                {"proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"},
                {"sys/fs/cgroup/pod/memory.max", "max"},
                {"sys/fs/cgroup/pod/cpu.max", "200000 50000"},
                {"sys/fs/cgroup/pod/box:1/memory.max", "8000"},
                {"sys/fs/cgroup/pod/box:1/memory.stat", "anon 1000\nfile 5000\nshmem 500"},
                {"sys/fs/cgroup/pod/box:1/cpu.max", "max 100000"}});
  EXPECT_EQ(limits.free_bytes, 6500);
  EXPECT_EQ(limits.cores, 4);
  EXPECT_EQ(LimitsOf({}).free_bytes, INT64_MAX);
  EXPECT_EQ(LimitsOf({}).cores, HUGE_VAL);
}

using ThreadCounts = CommandTest;

TEST_F(ThreadCounts, FollowOmpNumThreadsWithinARanksShare) {
  const int all = AvailableCores();
  for (const char* none : {"", "0", "many"}) {
    SetVariable("OMP_NUM_THREADS", none);
    EXPECT_EQ(DefaultThreadCount(6.5), 6);
    EXPECT_EQ(DefaultThreadCount(0.25), 1);
  }
  SetVariable("OMP_NUM_THREADS", "2,1");
  EXPECT_EQ(DefaultThreadCount(6), 2);
  SetVariable("OMP_NUM_THREADS", std::to_string(all + 1));
  EXPECT_EQ(DefaultThreadCount(all), all + 1);
  EXPECT_EQ(DefaultThreadCount(all / 2.0), std::max(1, all / 2));
}

}  // namespace
}  // namespace shakedown
