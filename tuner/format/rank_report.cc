#include "tuner/format/rank_report.h"

#include <chrono>
#include "base/json.h"

namespace shakedown {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GradientDigest, norm, projections, sketch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UpdateDigest, step, variables)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fallback, op, library, reason, expected)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BadValue, op, variable, call_stack, saved_inputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MemoryBreakdown, parameters, other_state, temporaries, workspace,
                                   total, live_temporaries, on_host, outside_arena)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankReport, rank, ending, error_type, error_message, error_step,
                                   bad_value, ended_at, was_waiting, device, hardware, threads,
                                   memory, parameter_count, matmul_flops, synthetic_inputs,
                                   synthetic_weights, setup_seconds, host_peak_bytes, losses,
                                   step_seconds, digest, phase_seconds, collective_bytes,
                                   recomputed_flops, loss_scale, skipped_steps, host_bytes_before,
                                   place, trace, update, fallbacks)

void RankReport::SetFailure(const Error& error, Ending how) {
  ending = how;
  error_type = error.type();
  error_message = error.what();
  ended_at =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// CBOR, since JSON holds neither NaN nor a name that is not UTF-8.
std::string Serialize(const RankReport& report) {
  std::string bytes;
  SortedJson::to_cbor(report, bytes);
  return bytes;
}

RankReport ParseRankReport(std::string_view bytes) {
  return SortedJson::from_cbor(bytes).get<RankReport>();
}

}  // namespace shakedown
