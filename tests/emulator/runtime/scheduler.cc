#include "tests/emulator/runtime/scheduler.h"

#include <chrono>
#include <deque>
#include <optional>
#include <thread>
#include <unordered_set>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/memory.h"

namespace emulator::runtime {
namespace {

using std::chrono::microseconds;
using std::chrono::steady_clock;

// How long a wait is held up before unrelated work runs too. The other process may be waiting for
// just that work, which a real GPU would have run by now.
constexpr std::chrono::milliseconds kPatience{500};

struct Queue {
  std::deque<Task> tasks;
  bool in_use = false;
};

struct Scheduler {
  std::deque<Queue> queues;
  Clock submitted;
  Clock finished;
  Clock host;  // What the host has waited for. It stands for all of the host's threads.
  const Task* running = nullptr;
  std::optional<steady_clock::time_point> stuck_since;
  std::unordered_set<std::string> names;
};

bool RunNext(size_t queue) {
  Scheduler& scheduler = Global<Scheduler>();
  std::deque<Task>& tasks = scheduler.queues[queue].tasks;
  if (!scheduler.finished.Covers(tasks.front().after)) return false;
  scheduler.running = &tasks.front();
  const bool done = tasks.front().work->run();
  scheduler.running = nullptr;
  if (!done) return false;
  // Destroying work may call back in, so the queue is put in order first.
  const WorkPtr work = std::move(tasks.front().work);
  tasks.pop_front();
  scheduler.finished.Raise(queue, scheduler.finished[queue] + 1);
  scheduler.stuck_since.reset();
  return true;
}

void Advance(const Clock& target) {
  if (RunningTask() != nullptr) Violation(*RunningTask()->work->name + " waits for the device");
  const OpenDeviceMemory open;
  const Clock& finished = Global<Scheduler>().finished;
  for (bool progress = true; progress;) {
    progress = false;
    for (size_t queue = target.size(); queue-- > 0;) {
      while (finished[queue] < target[queue] && RunNext(queue)) progress = true;
    }
  }
}

}  // namespace

WorkPtr MakeWork(std::string name, int device, std::function<bool()> run) {
  const std::string* kept = &*Global<Scheduler>().names.insert(std::move(name)).first;
  return std::make_shared<const Work>(Work{kept, device, std::move(run)});
}

size_t NewQueue() {
  Scheduler& scheduler = Global<Scheduler>();
  // Reuse keeps clocks short. It adds no ordering once the host has waited for the old work.
  const auto reusable = [&](size_t queue) {
    return !scheduler.queues[queue].in_use && scheduler.host[queue] == scheduler.submitted[queue];
  };
  size_t queue = 0;
  while (queue < scheduler.queues.size() && !reusable(queue)) ++queue;
  if (queue == scheduler.queues.size()) scheduler.queues.emplace_back();
  scheduler.queues[queue].in_use = true;
  return queue;
}

void ReleaseQueue(size_t queue) { Global<Scheduler>().queues[queue].in_use = false; }

void Submit(size_t queue, Clock& clock, WorkPtr work) {
  Scheduler& scheduler = Global<Scheduler>();
  clock.Join(scheduler.host);
  scheduler.queues[queue].tasks.push_back({std::move(work), queue, clock});
  scheduler.submitted.Raise(queue, scheduler.submitted[queue] + 1);
  clock.Raise(queue, scheduler.submitted[queue]);
}

bool Finished(const Clock& clock) { return Global<Scheduler>().finished.Covers(clock); }

bool Poll(const Clock& clock) {
  Scheduler& scheduler = Global<Scheduler>();
  if (!Finished(clock)) Advance(clock);
  if (Finished(clock)) {
    scheduler.host.Join(clock);
    return true;
  }
  if (!scheduler.stuck_since) scheduler.stuck_since = steady_clock::now();
  if (steady_clock::now() - *scheduler.stuck_since > kPatience) Advance(scheduler.submitted);
  return false;
}

void Wait(const Clock& clock) {
  // Another thread may change or destroy the original during a sleep.
  Clock target;
  target.Join(clock);
  for (microseconds pause{20}; !Poll(target); pause = std::min(2 * pause, microseconds{1000})) {
    Mutex().unlock();
    std::this_thread::sleep_for(pause);
    Mutex().lock();
  }
}

const Task* RunningTask() { return Global<Scheduler>().running; }

}  // namespace emulator::runtime
