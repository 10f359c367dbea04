#pragma once

// Holds work back until the host waits for it.

#include <functional>
#include <memory>
#include <string>

#include "tests/emulator/runtime/clock.h"

namespace emulator::runtime {

inline constexpr int kAnyDevice = -1;

struct Work {
  const std::string* name;  // Lives for ever, as reports name work that is long gone.
  int device;               // Whose memory it may touch.
  std::function<bool()> run;
};

using WorkPtr = std::shared_ptr<const Work>;
WorkPtr MakeWork(std::string name, int device, std::function<bool()> run);

struct Task {
  WorkPtr work;
  size_t queue;
  Clock after;  // All that happens before it, which includes the earlier items of its own queue.
};

size_t NewQueue();
void ReleaseQueue(size_t queue);

// Adds work that follows `clock` and all that the host has waited for. Advances `clock` past it.
void Submit(size_t queue, Clock& clock, WorkPtr work);

bool Finished(const Clock& clock);

// Runs what it can of the work that `clock` covers, and says whether that has all finished.
bool Poll(const Clock& clock);

// Lets go of the lock while it sleeps, so streams and events may be gone when it returns.
void Wait(const Clock& clock);

// Null outside work.
const Task* RunningTask();

}  // namespace emulator::runtime
