#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/packing.h"

namespace shakedown {

// Intervals of one size that take turns in `period` slots: micro-batch i has slot i mod `period`.
struct SlotFamily {
  int64_t bytes = 0;
  int period = 1;
  // Indices of intervals, in order of time. Two that share a slot are never in use together.
  std::vector<int> members;
};

// Which slots of some families must not share bytes. Slots are numbered family by family.
//
// Where two micro-batches' intervals overlap in time, so do those of any two micro-batches that are
// as far apart. The graph thus does not depend on which slot the last micro-batch happens to get.
class InterferenceGraph {
 public:
  // The arguments must outlive it.
  InterferenceGraph(const std::vector<LiveInterval>& intervals,
                    std::span<const SlotFamily> families, const Pipelining& pipelining);

  int size() const { return static_cast<int>(family_of_.size()); }
  int64_t bytes(int slot) const { return families_[family_of_[slot]].bytes; }
  int SlotOf(size_t family, const LiveInterval& member) const {
    return first_slot_[family] + member.micro_batch % families_[family].period;
  }
  bool Interfere(int a, int b) const { return (bits_[a * words_ + b / 64] >> (b % 64) & 1) != 0; }
  // How many slots it interferes with.
  int Degree(int slot) const;
  // Its index in its family, if several of that family's slots are in use at once.
  std::optional<int> PhaseInFlight(int slot) const;

 private:
  // By slot, a row of bits: the slots that are in use when one of its intervals starts.
  std::vector<uint64_t> Sweep(const std::vector<LiveInterval>& intervals) const;
  void ConnectAllRotations(int a, int b);
  void ConnectLoopCarried(const std::vector<LiveInterval>& intervals, int steady_from);

  std::span<const SlotFamily> families_;
  std::vector<int> first_slot_;
  std::vector<int> family_of_;
  size_t words_ = 0;
  std::vector<uint64_t> bits_;
};

}  // namespace shakedown
