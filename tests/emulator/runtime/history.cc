#include "tests/emulator/runtime/history.h"

#include <iterator>

#include "tests/emulator/device_work.h"

namespace emulator::runtime {

History::Segments::iterator History::SplitAt(size_t offset) {
  const auto next = segments_.upper_bound(offset);
  const auto holder = std::prev(next);
  return holder->first == offset ? holder : segments_.emplace_hint(next, offset, holder->second);
}

void History::Record(const Task& task, Access access, size_t begin, size_t end) {
  const Visit visit{task.work->name, task.queue, task.after[task.queue]};
  const auto first = SplitAt(begin);
  const auto last = SplitAt(end);
  for (auto at = first; at != last; ++at) {
    const auto require_ordered = [&](const Visit& other, Access other_access) {
      if (other.queue == task.queue || other.position < task.after[other.queue]) return;
      Violation("race: " + *visit.name + " " + Verb(access) + " memory that " + *other.name + " " +
                Verb(other_access) + ", and nothing orders the two (offset " +
                std::to_string(at->first) + " of the allocation)");
    };
    Segment& segment = at->second;
    if (segment.write) require_ordered(*segment.write, Access::kWrite);
    if (access == Access::kWrite) {
      for (const Visit& read : segment.reads) require_ordered(read, Access::kRead);
    } else {
      std::erase_if(segment.reads, [&](const Visit& read) { return read.queue == task.queue; });
      segment.reads.push_back(visit);
    }
  }
  if (access == Access::kWrite) {
    first->second = {visit, {}};
    segments_.erase(std::next(first), last);
  }
}

}  // namespace emulator::runtime
