#include "runtime/launch_fusion.h"

#include <algorithm>

#include "runtime/fusible.h"

namespace shakedown {
namespace {

// A few operands of this many floats fit the first-level cache.
constexpr int64_t kFusedTile = 2048;
// Each new member is compared with all before it, so this keeps the set-up linear.
constexpr size_t kMostFused = 8;

bool SameBytes(ByteRange a, ByteRange b) { return a.data() == b.data() && a.size() == b.size(); }

class FusedChain {
 public:
  FusedChain(const Launch& first, const Footprint& footprint)
      : producer_(first.target<Producer>()) {
    if (const auto* pointwise = first.target<Pointwise>()) {
      size_ = pointwise->size;
      Add(*pointwise, footprint);
    } else if (producer_ != nullptr) {
      size_ = producer_->size;
      const ByteRange result = std::as_bytes(std::span(producer_->result, size_));
      for (const ByteRange read : footprint.reads)
        accesses_.push_back({read, false, SameBytes(read, result)});
      for (const ByteRange write : footprint.writes)
        accesses_.push_back({write, true, SameBytes(write, result)});
    }
  }

  bool CanStart() const { return size_ > 0; }

  // The plan may have given one op's result the bytes of another's operand.
  bool Takes(const Pointwise& next, const Footprint& footprint) const {
    if (next.size != size_ || members_.size() == kMostFused) return false;
    return std::ranges::all_of(AccessesOf(footprint), [&](const Access& later) {
      return std::ranges::all_of(accesses_, [&](const Access& earlier) {
        return !Overlap(earlier.bytes, later.bytes) || (!earlier.writes && !later.writes) ||
               (earlier.in_step && later.in_step && SameBytes(earlier.bytes, later.bytes));
      });
    });
  }

  void Add(const Pointwise& next, const Footprint& footprint) {
    members_.push_back(&next);
    std::ranges::copy(AccessesOf(footprint), std::back_inserter(accesses_));
  }

  Launch Joined() const {
    const RangeWork all = [members = members_](int64_t begin, int64_t end) {
      for (; begin < end; begin += kFusedTile) {
        for (const Pointwise* member : members)
          member->run(begin, std::min(begin + kFusedTile, end));
      }
    };
    if (producer_ != nullptr) return [all, producer = producer_] { producer->run(&all); };
    Pointwise joined{size_, 0, all};
    for (const Pointwise* member : members_) joined.cost += member->cost;
    return joined;
  }

 private:
  struct Access {
    ByteRange bytes;
    bool writes;
    // Each element is touched only along with the same element of the result.
    bool in_step;
  };

  std::vector<Access> AccessesOf(const Footprint& footprint) const {
    std::vector<Access> accesses;
    for (const bool writes : {false, true}) {
      for (const ByteRange bytes : writes ? footprint.writes : footprint.reads)
        accesses.push_back({bytes, writes, bytes.size() == size_ * sizeof(float)});
    }
    return accesses;
  }

  const Producer* producer_;
  int64_t size_ = 0;
  std::vector<const Pointwise*> members_;
  std::vector<Access> accesses_;
};

}  // namespace

void FuseLaunches(std::span<const Task> tasks, std::span<const Launch> launches,
                  std::span<const Footprint> probed, std::span<StreamWork> work,
                  std::span<size_t> launched_by) {
  for (size_t first = 0; first < tasks.size(); ++first) {
    if (!work[first].launch) continue;
    FusedChain chain(launches[first], work[first].footprint);
    Footprint unread = probed[first];
    bool grew = false;
    for (size_t next = first + 1; chain.CanStart() && next < tasks.size(); ++next) {
      if (tasks[next].kind == Task::Kind::kView) continue;
      const auto* pointwise = launches[next].target<Pointwise>();
      if (pointwise == nullptr || work[next].phase != work[first].phase ||
          !chain.Takes(*pointwise, work[next].footprint) ||
          unread.ConflictsWith(work[next].footprint)) {
        break;
      }
      chain.Add(*pointwise, work[next].footprint);
      work[first].footprint.Add(std::exchange(work[next], {}).footprint);
      unread.Add(probed[next]);
      launched_by[next] = first;
      grew = true;
    }
    if (grew) work[first].launch = chain.Joined();
  }
}

}  // namespace shakedown
