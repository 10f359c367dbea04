#include "tuner/format/schedule.h"

#include <algorithm>

namespace shakedown {

void AppendWithTransfers(Schedule& schedule, const Action& compute) {
  using enum Action::Kind;
  const bool forward = compute.kind == kForward;
  schedule.push_back(
      {forward ? kReceiveForward : kReceiveBackward, compute.stage, compute.micro_batch});
  schedule.push_back(compute);
  schedule.push_back({forward ? kSendForward : kSendBackward, compute.stage, compute.micro_batch});
}

Schedule OneForwardOneBackward(int stage, int stages, int64_t micro_batches) {
  const int64_t ahead = stages - stage - 1;
  Schedule schedule;
  for (int64_t i = 0; i < micro_batches + ahead; ++i) {
    if (i < micro_batches) AppendWithTransfers(schedule, {Action::Kind::kForward, stage, i});
    if (i >= ahead) AppendWithTransfers(schedule, {Action::Kind::kBackward, stage, i - ahead});
  }
  return schedule;
}

int64_t MicroBatchesIn(const Schedule& schedule) {
  const int64_t count = std::ranges::count_if(schedule, [&](const Action& action) {
    return action.kind == Action::Kind::kForward && action.stage == schedule.front().stage;
  });
  return std::max<int64_t>(count, 1);
}

}  // namespace shakedown
