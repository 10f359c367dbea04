#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/program.h"
#include "runtime/tasks.h"

namespace shakedown {

// Offsets from here on are in the arena on the host.
constexpr int64_t kHostOffset = int64_t{1} << 61;

// The fixed places of the persistable variables, which the startup and main programs share.
struct StateLayout {
  struct Place {
    TensorType type;
    int64_t offset = 0;
    bool is_parameter = false;
  };

  std::map<std::string, Place, std::less<>> places;
  // The first offset after them.
  int64_t end = 0;
  int64_t host_bytes = 0;

  // Gives a place to each of the program's variables that has none yet.
  void Add(const Program& program);
};

constexpr int64_t kNoOffset = -1;

struct MemoryPlan {
  // Bytes that hold one temporary after another, from task `first` to task `last`.
  struct Buffer {
    int64_t bytes = 0;
    int first = 0;
    int last = 0;
  };
  static constexpr int kNoBuffer = -1;

  // Each value's offset in the arena; kNoOffset if it holds no data.
  std::vector<int64_t> offsets;
  // The temporaries lie in [layout.end, layout.end + temporary_bytes).
  int64_t temporary_bytes = 0;
  // The most temporary bytes alive at once: the lower bound for `temporary_bytes`.
  int64_t live_bytes = 0;
  std::vector<Buffer> buffers;
  // By value; kNoBuffer if it is in a persistable variable's place or holds no data.
  std::vector<int> buffer_of;
};

// Without `in_place`, every op's inputs are still intact when it has run.
MemoryPlan PlanMemory(const Program& program, const std::vector<Task>& tasks,
                      const StateLayout& layout, bool in_place);

}  // namespace shakedown
