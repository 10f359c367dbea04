#include "runtime/packing.h"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "runtime/interference.h"

namespace shakedown {
namespace {

// Packing by interference is quadratic, so it takes this many slots at a time, the largest first.
constexpr int kMaxSlots = 16384;

// The fewest slots with which no two members that are in use together share one.
int SlotsNeeded(const std::vector<LiveInterval>& intervals, const std::vector<int>& members) {
  int needed = 1;
  for (auto member = members.begin(); member != members.end(); ++member) {
    const auto past = std::ranges::upper_bound(member + 1, members.end(), intervals[*member].last,
                                               {}, [&](int i) { return intervals[i].first; });
    needed = std::max(needed, intervals[past[-1]].micro_batch - intervals[*member].micro_batch + 1);
  }
  return needed;
}

// In the order of their numbers. An interval that does not fit its family gets one of its own.
std::vector<SlotFamily> FamiliesOf(const std::vector<LiveInterval>& intervals, int in_flight) {
  std::vector<int> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](int i) { return std::pair(intervals[i].family, intervals[i].first); });
  std::vector<SlotFamily> families;
  const LiveInterval* previous = nullptr;
  for (const int index : order) {
    const LiveInterval& interval = intervals[index];
    const bool continues = previous != nullptr && interval.family != LiveInterval::kNoFamily &&
                           interval.family == previous->family &&
                           interval.bytes == previous->bytes &&
                           interval.micro_batch > previous->micro_batch;
    if (!continues) families.push_back({interval.bytes});
    families.back().members.push_back(index);
    previous = &interval;
  }
  int64_t slots = 0;
  bool too_many = false;
  for (SlotFamily& family : families) {
    if (family.members.size() > 1)
      family.period = std::max(in_flight, SlotsNeeded(intervals, family.members));
    slots += family.period;
    too_many = too_many || family.period > kMaxSlots || slots > 4 * std::ssize(intervals);
  }
  // A schedule that keeps thousands of micro-batches in flight would make the graph too large.
  if (too_many) {
    families.clear();
    for (const int index : order) families.push_back({intervals[index].bytes, 1, {index}});
  }
  return families;
}

// Each slot in turn goes into the tightest gap among those that it interferes with.
Packing PlaceInOrder(const InterferenceGraph& graph, const std::vector<int>& order) {
  struct Placed {
    int64_t offset;
    int64_t end;
    int slot;
  };
  std::vector<Placed> by_offset;
  Packing packing{std::vector<int64_t>(order.size())};
  for (const int slot : order) {
    const int64_t bytes = graph.bytes(slot);
    int64_t end = 0;
    int64_t best_gap = INT64_MAX;
    int64_t best_offset = 0;
    for (const Placed& other : by_offset) {
      // All ones or all zeros, since a branch on interference could not be predicted.
      const int64_t interferes = -static_cast<int64_t>(graph.Interfere(slot, other.slot));
      const int64_t gap = (other.offset & interferes) - end;
      if (gap > 0 && gap >= bytes && gap < best_gap) {
        best_gap = gap;
        best_offset = end;
      }
      end = std::max(end, other.end & interferes);
    }
    const int64_t offset = best_gap == INT64_MAX ? end : best_offset;
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, &Placed::offset),
                     {offset, offset + bytes, slot});
    packing.offsets[slot] = offset;
    packing.bytes = std::max(packing.bytes, offset + bytes);
  }
  return packing;
}

// No order is best for every program. Largest first suits a few huge tensors. Longest-lived first
// stacks the activations, whose lifetimes nest. In a pipeline, keeping each micro-batch's
// activations together leaves one large gap when its backward pass has freed them.
std::vector<std::vector<int>> OrdersToTry(const InterferenceGraph& graph) {
  std::vector<int> degrees(graph.size());
  std::vector<int> phases(graph.size());
  for (int slot = 0; slot < graph.size(); ++slot) {
    degrees[slot] = graph.Degree(slot);
    phases[slot] = graph.PhaseInFlight(slot).value_or(INT_MAX);
  }
  const auto sorted = [&](const auto& key) {
    std::vector<int> order(graph.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, key);
    return order;
  };
  std::vector<std::vector<int>> orders = {
      sorted([&](int slot) { return -graph.bytes(slot); }),
      sorted([&](int slot) { return -degrees[slot]; }),
      sorted([&](int slot) { return -static_cast<double>(graph.bytes(slot)) * degrees[slot]; })};
  if (std::ranges::min(phases) != INT_MAX) {
    orders.push_back(sorted([&](int slot) {
      return std::pair(phases[slot], phases[slot] == INT_MAX ? -graph.bytes(slot) : -degrees[slot]);
    }));
  }
  return orders;
}

// Where it is cheap, each order is tried again with the slots that ended on top moved to its front.
Packing PlaceSlots(const InterferenceGraph& graph, int64_t lower_bound) {
  constexpr int kPairsPerOrder = 20'000'000;
  const int rounds = std::clamp(kPairsPerOrder / graph.size() / graph.size(), 1, 10);
  Packing best{.bytes = INT64_MAX};
  for (std::vector<int>& order : OrdersToTry(graph)) {
    for (int round = 0; round < rounds; ++round) {
      const Packing packing = PlaceInOrder(graph, order);
      if (packing.bytes < best.bytes) best = packing;
      if (best.bytes == lower_bound) return best;
      std::stable_partition(order.begin(), order.end(), [&](int slot) {
        return packing.offsets[slot] + graph.bytes(slot) >= packing.bytes - packing.bytes / 100;
      });
    }
  }
  return best;
}

// Above what is placed already.
void PackByInterference(const std::vector<LiveInterval>& intervals,
                        std::span<const SlotFamily> families, const Pipelining& pipelining,
                        Packing& packing) {
  const InterferenceGraph graph(intervals, families, pipelining);
  std::vector<LiveInterval> members;
  for (const SlotFamily& family : families) {
    for (const int member : family.members) members.push_back(intervals[member]);
  }
  const Packing slots = PlaceSlots(graph, PeakLiveBytes(members));
  for (size_t family = 0; family < families.size(); ++family) {
    for (const int member : families[family].members) {
      packing.offsets[member] =
          packing.bytes + slots.offsets[graph.SlotOf(family, intervals[member])];
    }
  }
  packing.bytes += slots.bytes;
}

// In order of time, above what is placed already, each reusing the smallest freed block that fits.
void PackByTime(const std::vector<LiveInterval>& intervals, std::vector<int> rest,
                Packing& packing) {
  std::ranges::stable_sort(rest, {}, [&](int index) { return intervals[index].first; });
  using Block = std::pair<int64_t, int64_t>;  // bytes, offset
  std::multimap<int, Block> busy_until;
  std::set<Block> free;
  for (const int index : rest) {
    const LiveInterval& interval = intervals[index];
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

Packing PackFamilies(const std::vector<LiveInterval>& intervals, std::vector<SlotFamily> families,
                     const Pipelining& pipelining) {
  const bool repeats = std::ranges::any_of(
      families, [](const SlotFamily& family) { return family.members.size() > 1; });
  // The step's inputs grow with its micro-batches. On top of the rest, they move no other offset.
  const auto is_input = [&](const SlotFamily& family) {
    return repeats && family.members.size() == 1 && intervals[family.members[0]].first <= 0;
  };
  std::ranges::stable_sort(families, {}, [&](const SlotFamily& family) {
    return std::pair(is_input(family), -family.bytes);
  });

  Packing packing{std::vector<int64_t>(intervals.size())};
  std::span<const SlotFamily> rest = families;
  while (!rest.empty() && (repeats || rest.size() == families.size())) {
    size_t count = 0;
    for (int slots = 0; count < rest.size() && is_input(rest[count]) == is_input(rest[0]);
         ++count) {
      if ((slots += rest[count].period) > kMaxSlots) break;
    }
    PackByInterference(intervals, rest.first(count), pipelining, packing);
    rest = rest.subspan(count);
  }
  std::vector<int> smallest;
  for (const SlotFamily& family : rest) smallest.push_back(family.members[0]);
  PackByTime(intervals, std::move(smallest), packing);
  return packing;
}

Packing PackWithPools(const std::vector<LiveInterval>& intervals, const Pipelining& pipelining) {
  std::vector<SlotFamily> families = FamiliesOf(intervals, 1);
  std::map<int64_t, std::vector<int>> pools;
  std::erase_if(families, [&](const SlotFamily& family) {
    if (family.period > 1)
      std::ranges::copy(family.members, std::back_inserter(pools[family.bytes]));
    return family.period > 1;
  });
  Packing packing = PackFamilies(intervals, std::move(families), pipelining);
  for (auto& [bytes, members] : pools) PackByTime(intervals, std::move(members), packing);
  return packing;
}

}  // namespace

Packing Pack(const std::vector<LiveInterval>& intervals, const Pipelining& pipelining) {
  const bool repeats = pipelining.steady_from > 0;
  if (repeats && pipelining.interleaves) return PackWithPools(intervals, pipelining);
  std::vector<SlotFamily> families = FamiliesOf(intervals, pipelining.in_flight);
  const bool has_one_period = std::ranges::all_of(
      families, [&](const SlotFamily& family) { return family.period <= pipelining.in_flight; });
  Packing rotating = PackFamilies(intervals, std::move(families), pipelining);
  if (!repeats || has_one_period) return rotating;
  return std::min(rotating, PackWithPools(intervals, pipelining),
                  [](const Packing& a, const Packing& b) { return a.bytes < b.bytes; });
}

int64_t PeakLiveBytes(const std::vector<LiveInterval>& intervals) {
  // At one time, the ends sort before the starts.
  std::vector<std::pair<int, int64_t>> change_at;
  for (const LiveInterval& interval : intervals) {
    change_at.emplace_back(interval.first, interval.bytes);
    change_at.emplace_back(interval.last + 1, -interval.bytes);
  }
  std::ranges::sort(change_at);
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : change_at) peak = std::max(peak, live += change);
  return peak;
}

}  // namespace shakedown
