#include "runtime/segments.h"

#include <utility>

namespace shakedown {

std::vector<Segment> CaptureSegments(const PlannedProgram& planned, std::vector<StreamWork> work,
                                     Streams& streams, const Laps& laps) {
  std::vector<Segment> segments;
  std::vector<StreamWork> pending;
  const auto close = [&] {
    if (pending.empty()) return;
    segments.push_back({streams.Capture(OnStreams(std::exchange(pending, {}), streams, laps))});
  };
  std::vector<size_t> open_branches;
  for (int index = 0; index < std::ssize(work); ++index) {
    const Task& task = planned.tasks[index];
    if (task.kind == Task::Kind::kBranch) {
      close();
      open_branches.push_back(segments.size());
      segments.push_back({.condition = task.source});
    } else if (task.kind == Task::Kind::kRepeat) {
      close();
      segments.push_back(
          {.condition = task.source, .skip_to = open_branches.back() + 1, .repeats = true});
    } else if (task.kind == Task::Kind::kJoin) {
      close();
      segments[open_branches.back()].skip_to = segments.size();
      open_branches.pop_back();
      if (work[index].launch) pending.push_back(std::move(work[index]));
    } else if (planned.kernels[index] != nullptr && planned.kernels[index]->needs_host) {
      close();
      segments.push_back({std::move(work[index].launch), index});
    } else if (work[index].launch) {
      pending.push_back(std::move(work[index]));
    }
  }
  close();
  return segments;
}

}  // namespace shakedown
