#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/emulator/runtime/scheduler.h"

namespace emulator::runtime {

enum class Access : uint8_t { kRead = 1, kWrite = 2 };

inline const char* Verb(Access access) { return access == Access::kRead ? "reads" : "writes"; }

// The last write to each byte of an allocation, and the reads since.
class History {
 public:
  // A violation if a conflicting access does not happen before `task`.
  void Record(const Task& task, Access access, size_t begin, size_t end);

 private:
  struct Visit {
    const std::string* name;
    size_t queue;
    uint64_t position;  // In that queue, from 0.
  };

  struct Segment {
    std::optional<Visit> write;
    std::vector<Visit> reads;  // The latest from each queue.
  };

  // By first offset. Each reaches to the next.
  using Segments = std::map<size_t, Segment>;

  Segments::iterator SplitAt(size_t offset);

  Segments segments_ = {{0, {}}};
};

}  // namespace emulator::runtime
