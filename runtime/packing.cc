#include "runtime/packing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <span>

namespace shakedown {
namespace {

// Packing by size is quadratic, so it takes only this many of the largest intervals.
constexpr size_t kMaxPackedBySize = 4096;

// Largest first, each into the tightest gap among those that it meets in time.
void PackBySize(const std::vector<Interval>& intervals, std::span<const size_t> by_size,
                Packing& packing) {
  struct Placed {
    int64_t offset;
    Interval interval;
  };
  std::vector<Placed> by_offset;
  for (const size_t index : by_size) {
    const Interval& interval = intervals[index];
    int64_t end = 0;
    int64_t best_gap = INT64_MAX;
    int64_t best_offset = 0;
    for (const Placed& other : by_offset) {
      if (other.interval.last < interval.first || interval.last < other.interval.first) continue;
      const int64_t gap = other.offset - end;
      if (gap >= interval.bytes && gap < best_gap) {
        best_gap = gap;
        best_offset = end;
      }
      end = std::max(end, other.offset + other.interval.bytes);
    }
    const int64_t offset = best_gap == INT64_MAX ? end : best_offset;
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, &Placed::offset),
                     {offset, interval});
    packing.offsets[index] = offset;
    packing.bytes = std::max(packing.bytes, offset + interval.bytes);
  }
}

// In order of time, above what is placed already, each reusing the smallest freed block that fits.
void PackByTime(const std::vector<Interval>& intervals, std::span<size_t> rest, Packing& packing) {
  std::ranges::stable_sort(rest, {}, [&](size_t index) { return intervals[index].first; });
  using Block = std::pair<int64_t, int64_t>;  // bytes, offset
  std::multimap<int, Block> busy_until;
  std::set<Block> free;
  for (const size_t index : rest) {
    const Interval& interval = intervals[index];
    while (!busy_until.empty() && busy_until.begin()->first < interval.first) {
      free.insert(busy_until.extract(busy_until.begin()).mapped());
    }
    Block block{interval.bytes, packing.bytes};
    if (const auto fit = free.lower_bound({interval.bytes, 0}); fit != free.end()) {
      block = free.extract(fit).value();
    } else {
      packing.bytes += interval.bytes;
    }
    packing.offsets[index] = block.second;
    busy_until.emplace(interval.last, block);
  }
}

}  // namespace

Packing Pack(const std::vector<Interval>& intervals) {
  std::vector<size_t> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return intervals[i].bytes; });
  const size_t largest = std::min(order.size(), kMaxPackedBySize);

  Packing packing{std::vector<int64_t>(intervals.size())};
  PackBySize(intervals, std::span(order).first(largest), packing);
  PackByTime(intervals, std::span(order).subspan(largest), packing);
  return packing;
}

int64_t PeakLiveBytes(const std::vector<Interval>& intervals) {
  std::map<int, int64_t> change_at;
  for (const Interval& interval : intervals) {
    change_at[interval.first] += interval.bytes;
    change_at[interval.last + 1] -= interval.bytes;
  }
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : change_at) peak = std::max(peak, live += change);
  return peak;
}

}  // namespace shakedown
