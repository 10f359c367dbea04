#include "runtime/interference.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace shakedown {
namespace {

uint64_t BitOf(int slot) { return uint64_t{1} << (slot % 64); }

}  // namespace

InterferenceGraph::InterferenceGraph(const std::vector<LiveInterval>& intervals,
                                     std::span<const SlotFamily> families,
                                     const Pipelining& pipelining)
    : families_(families) {
  for (int family = 0; family < std::ssize(families); ++family) {
    first_slot_.push_back(size());
    family_of_.insert(family_of_.end(), families[family].period, family);
  }
  words_ = (family_of_.size() + 63) / 64;
  bits_.resize(family_of_.size() * words_);
  const std::vector<uint64_t> met = Sweep(intervals);
  for (int slot = 0; slot < size(); ++slot) {
    for (size_t word = 0; word < words_; ++word) {
      const size_t at = slot * words_ + word;
      while (const uint64_t fresh = met[at] & ~bits_[at])
        ConnectAllRotations(slot, static_cast<int>(64 * word) + std::countr_zero(fresh));
    }
  }
  ConnectLoopCarried(intervals, pipelining.steady_from);
}

int InterferenceGraph::Degree(int slot) const {
  int degree = 0;
  for (const uint64_t word : std::span(bits_).subspan(slot * words_, words_))
    degree += std::popcount(word);
  return degree;
}

std::optional<int> InterferenceGraph::PhaseInFlight(int slot) const {
  const int first = first_slot_[family_of_[slot]];
  if (families_[family_of_[slot]].period == 1 || !Interfere(first, first + 1)) return std::nullopt;
  return slot - first;
}

std::vector<uint64_t> InterferenceGraph::Sweep(const std::vector<LiveInterval>& intervals) const {
  // Time, whether the interval ends, and its slot. Those that start go before those that end.
  std::vector<std::tuple<int, bool, int>> events;
  for (size_t family = 0; family < families_.size(); ++family) {
    for (const int member : families_[family].members) {
      const LiveInterval& interval = intervals[member];
      events.emplace_back(interval.first, false, SlotOf(family, interval));
      events.emplace_back(std::max(interval.first, interval.last), true, SlotOf(family, interval));
    }
  }
  std::ranges::sort(events);
  std::vector<uint64_t> met(bits_.size());
  std::vector<uint64_t> live(words_);
  for (const auto& [time, ends, slot] : events) {
    for (size_t word = 0; word < words_ && !ends; ++word) met[slot * words_ + word] |= live[word];
    live[slot / 64] ^= BitOf(slot);
  }
  return met;
}

void InterferenceGraph::ConnectAllRotations(int a, int b) {
  const int first_a = first_slot_[family_of_[a]];
  const int first_b = first_slot_[family_of_[b]];
  const int end_a = first_a + families_[family_of_[a]].period;
  const int end_b = first_b + families_[family_of_[b]].period;
  int slot_a = a;
  int slot_b = b;
  do {
    bits_[slot_a * words_ + slot_b / 64] |= BitOf(slot_b);
    bits_[slot_b * words_ + slot_a / 64] |= BitOf(slot_a);
    if (++slot_a == end_a) slot_a = first_a;
    if (++slot_b == end_b) slot_b = first_b;
  } while (slot_a != a || slot_b != b);
}

// What is carried into the steady state, such as a gradient accumulator, interferes with all the
// values of a micro-batch in the middle of a step. A step with no such micro-batch gets the same
// offsets.
void InterferenceGraph::ConnectLoopCarried(const std::vector<LiveInterval>& intervals,
                                           int steady_from) {
  std::vector<int> carried;
  std::vector<int> repeated;
  for (size_t family = 0; family < families_.size() && steady_from > 0; ++family) {
    const std::vector<int>& members = families_[family].members;
    const LiveInterval& interval = intervals[members.front()];
    if (members.size() == 1 && interval.first < steady_from && steady_from <= interval.last) {
      carried.push_back(first_slot_[family]);
    } else if (interval.is_repeated) {
      repeated.push_back(first_slot_[family]);
    }
  }
  for (const int a : carried) {
    for (const int b : repeated) {
      if (!Interfere(a, b)) ConnectAllRotations(a, b);
    }
  }
}

}  // namespace shakedown
