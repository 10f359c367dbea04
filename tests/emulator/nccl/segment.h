#pragma once

// The shared memory through which the ranks of one communicator talk.

#include <atomic>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "tests/emulator/nccl/signature.h"

namespace emulator::nccl {

inline constexpr int kMaxRanks = 16;

// Holds one chunk on its way from one rank to another. The chunk's bytes follow it.
struct alignas(64) Mailbox {
  char* data() { return reinterpret_cast<char*>(this + 1); }

  std::atomic<bool> full;
  Signature signature;
};

// Sends have mailboxes of their own, as a group runs them alongside its collectives.
enum class Lane : uint8_t { kCollective, kPointToPoint };

struct GpuIdentity {
  size_t host_hash;
  int device;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the comparison's 0 for a pointer.
  auto operator<=>(const GpuIdentity&) const = default;
};

class Segment {
 public:
  // Null, with errno set, if the system refuses.
  static std::unique_ptr<Segment> Join(const std::string& name, int ranks, int rank,
                                       GpuIdentity gpu);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  // Whether all ranks have joined. The name is then removed, so that the memory goes with them.
  bool Complete();
  GpuIdentity GpuOf(int rank) const;

  // Tells the others that this rank will do no more work.
  void Leave();

  // Whether the rank has joined, and has since left or died.
  bool Gone(int rank) const;

  Mailbox& Between(int from, int to, Lane lane) const;
  size_t chunk_bytes() const;

 private:
  struct Layout;

  Segment() = default;

  std::string name_;  // Empty once it is removed.
  int ranks_ = 0;
  int rank_ = 0;
  int file_ = -1;
  Layout* layout_ = nullptr;
};

}  // namespace emulator::nccl
