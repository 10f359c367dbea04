#include "tuner/trial/rank_profile.h"

#include "base/json.h"

namespace shakedown {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryPeak::Tensor, name, type, kind, module, bytes,
                                   is_temporary)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryPeak, op, phase, by_kind, tensors, over_step, position)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProfiledLaunch, op, variable, module, phase, communicates, flops,
                                   in_half_precision, bytes, members, group_number, peer, sent,
                                   received)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ValueDigest, name, moment, kind, op, module, parameter, stage,
                                   order, shape, in_half_precision, loss_scale, combines, part,
                                   sketch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankProfile, rank, memory, launches, starts, durations, values)

namespace {

fs::path RankProfileFile(const fs::path& folder, int rank) {
  return folder / ("rank_profile." + std::to_string(rank));
}

}  // namespace

// CBOR, since a sketch may be NaN.
void SaveRankProfile(const RankProfile& profile, const fs::path& folder) {
  std::string bytes;
  SortedJson::to_cbor(profile, bytes);
  WriteFileAtomically(RankProfileFile(folder, profile.rank), bytes);
}

std::optional<RankProfile> LoadRankProfile(const fs::path& folder, int rank) {
  const fs::path file = RankProfileFile(folder, rank);
  if (!fs::exists(file)) return std::nullopt;
  return SortedJson::from_cbor(ReadFile(file)).get<RankProfile>();
}

}  // namespace shakedown
