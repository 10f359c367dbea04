#include "tuner/trial/core_share.h"

#include <algorithm>
#include <map>

#include "base/json.h"
#include "base/process_identity.h"
#include "runtime/host_limits.h"

namespace shakedown {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CpuClaim, boot_id, cpus, quota_group, quota_cores)

CpuClaim CpuClaim::OfThisProcess() {
  const CgroupLimits limits = CgroupLimits::Read();
  return {BootId(), AllowedCpus(), limits.quota_group,
          limits.quota_group.empty() ? 0 : limits.cores};
}

double CoreShare(const std::vector<CpuClaim>& claims, int rank) {
  const CpuClaim& own = claims.at(rank);
  std::map<int, int> ranks_on_cpu;
  int ranks_in_group = 0;
  for (const CpuClaim& claim : claims) {
    if (claim.boot_id != own.boot_id) continue;
    for (const int cpu : claim.cpus) ++ranks_on_cpu[cpu];
    if (claim.quota_group == own.quota_group) ++ranks_in_group;
  }
  double cores = 0;
  for (const int cpu : own.cpus) cores += 1.0 / ranks_on_cpu[cpu];
  return own.quota_group.empty() ? cores : std::min(cores, own.quota_cores / ranks_in_group);
}

double AgreeOnCoreShare(Store& store, int rank, int size) {
  const CpuClaim own = CpuClaim::OfThisProcess();
  std::vector<CpuClaim> neighbours = {own};
  const auto lines = ExchangeLines(store, "cores", rank, size, JsonLine(SortedJson(own)));
  for (int other = 0; other < size; ++other) {
    // With thousands of ranks, nearly all the lines are of other hosts.
    if (other != rank && lines.at(other).find(own.boot_id) != std::string::npos)
      neighbours.push_back(SortedJson::parse(lines[other]).get<CpuClaim>());
  }
  return CoreShare(neighbours, 0);
}

}  // namespace shakedown
