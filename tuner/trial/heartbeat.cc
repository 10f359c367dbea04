#include "tuner/trial/heartbeat.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "tuner/format/run_settings.h"

namespace shakedown {

struct Heartbeat::TaskLabel {
  bool collective;
  std::array<char, 191> text;
};

struct Heartbeat::Shared {
  static constexpr int kMaxLabels = 1 << 20;
  static constexpr int kAwaitingCollectives = -2;

  // A worker that crashes may have written anywhere, so counts are clamped when they are read.
  struct Series {
    std::atomic<int64_t> count;
    std::array<double, RunSettings::kMaxSteps> values;

    void Add(double value) {
      values[count] = value;
      ++count;
    }
    std::vector<double> Read() const {
      return {values.begin(), values.begin() + std::clamp<int64_t>(count, 0, std::ssize(values))};
    }
  };

  std::atomic<Phase> phase;
  std::atomic<int64_t> step;
  std::atomic<int> position;
  // Counts up during a checkpoint, and is 0 otherwise.
  std::atomic<int64_t> saving;
  std::atomic<int> stop_signal;
  std::atomic<int> labelled;
  std::array<TaskLabel, kMaxLabels> labels;
  Series losses;
  Series step_seconds;
};

Heartbeat::Heartbeat()
    : mapping_(sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE,
               -1, "the heartbeat page") {}

Heartbeat::Shared& Heartbeat::shared() const { return *reinterpret_cast<Shared*>(mapping_.data()); }

void Heartbeat::Enter(Phase phase, const PlannedProgram* program) {
  shared().labelled = 0;
  shared().position = -1;
  shared().phase = phase;
  if (program == nullptr) return;
  const int count = std::min(static_cast<int>(program->tasks.size()), Shared::kMaxLabels);
  for (int i = 0; i < count; ++i) {
    const Op* op = program->tasks[i].op;
    TaskLabel& label = shared().labels[i];
    label = {.collective = op != nullptr && op->Is(Trait::kCollective)};
    const std::string text =
        op == nullptr ? "the update of a variable" : Describe(program->program, *op);
    text.copy(label.text.data(), label.text.size());
  }
  shared().labelled = count;
}

void Heartbeat::BeginStep(int64_t step) { shared().step = step; }
void Heartbeat::AwaitCollectives() { shared().position = Shared::kAwaitingCollectives; }
void Heartbeat::AddLoss(double loss) { shared().losses.Add(loss); }
void Heartbeat::AddStepSeconds(double seconds) { shared().step_seconds.Add(seconds); }
std::atomic<int>& Heartbeat::position() { return shared().position; }

void Heartbeat::AdvanceSaving() { ++shared().saving; }

void Heartbeat::EndSaving() {
  shared().saving = 0;
  shared().position = -1;
}

void Heartbeat::RequestStop(int signal) {
  if (signal != 0) shared().stop_signal = signal;
}

int Heartbeat::stop_signal() const { return shared().stop_signal; }

std::array<int64_t, 4> Heartbeat::Mark() const {
  return {static_cast<int64_t>(shared().phase.load()), shared().step, shared().position,
          shared().saving};
}

bool Heartbeat::HasReachedSteps() const { return shared().phase >= Phase::kSteps; }
bool Heartbeat::IsSaving() const { return shared().saving > 0; }

int64_t Heartbeat::step() const {
  return shared().phase == Phase::kSteps && !IsSaving() ? shared().step.load() : -1;
}

const Heartbeat::TaskLabel* Heartbeat::CurrentTask() const {
  const int position = shared().position;
  const bool known =
      position >= 0 && position < std::min<int>(shared().labelled, Shared::kMaxLabels);
  return known ? &shared().labels[position] : nullptr;
}

bool Heartbeat::WaitsForPeers() const {
  const Phase phase = shared().phase;
  const TaskLabel* task = CurrentTask();
  return phase == Phase::kGroups || phase == Phase::kFinishing ||
         shared().position == Shared::kAwaitingCollectives || (task != nullptr && task->collective);
}

bool Heartbeat::WaitsToStart() const { return shared().phase == Phase::kGroups; }

std::string Heartbeat::Where() const {
  if (IsSaving()) return "while saving a checkpoint";
  constexpr std::array kPhases = {
      "while loading",         "while planning",         "while joining the process groups",
      "while binding kernels", "in the startup program", "in step",
      "after the last step"};
  std::string text = kPhases[static_cast<size_t>(shared().phase.load()) % kPhases.size()];
  if (step() >= 0) text += fmt::format(" {}", step());
  if (const TaskLabel* task = CurrentTask()) {
    text += ", at " + std::string(task->text.data(), strnlen(task->text.data(), task->text.size()));
  }
  return text;
}

std::vector<double> Heartbeat::Losses() const { return shared().losses.Read(); }
std::vector<double> Heartbeat::StepSeconds() const { return shared().step_seconds.Read(); }

}  // namespace shakedown
