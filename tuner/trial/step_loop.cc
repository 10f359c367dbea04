#include "tuner/trial/step_loop.h"

#include <fmt/format.h>

#include <cmath>

#include "base/process.h"

namespace shakedown {

StepLoop::StepLoop(const WorkerJob& job, Executor& executor, Heartbeat& heartbeat,
                   const Logger& log, const Descriptor& progress, bool awaits_peers,
                   int64_t device_bytes)
    : job_(job),
      executor_(executor),
      heartbeat_(heartbeat),
      log_(log),
      progress_(progress),
      awaits_peers_(awaits_peers),
      device_bytes_(device_bytes),
      earlier_steps_(job.settings.staging_folder.empty() ? 0 : job.settings.first_step),
      loss_(job.context.loss_variable.empty() ? kNoValue
                                              : executor.main().program().outputs.back()),
      meter_(executor.Meter(loss_)) {}

int64_t StepLoop::Run(const ObserversOf& observers_of, const Pauses& pauses) {
  const int64_t steps = job_.settings.profile_end_step;
  for (int64_t step = 0; step < steps; ++step) {
    if (pauses.is_due && pauses.is_due(step)) {
      ReportUpTo(step);
      if (!pauses.pause(step)) return step;
    }
    Start(step, observers_of(step));
    ReportUpTo(step + 2 - meter_->depth());
  }
  ReportUpTo(steps);
  return steps;
}

void StepLoop::Start(int64_t step, std::span<Observer* const> observers) {
  // A step with observers waits for the device anyway.
  if (!observers.empty()) ReportUpTo(step);
  heartbeat_.BeginStep(earlier_steps_ + step);
  try {
    meter_->Begin();
    executor_.RunStep(job_.settings.first_step + step, observers);
    meter_->End();
  } catch (const Error& error) {
    // The steps in flight may have failed first. After these two errors their collectives have been
    // aborted, so their numbers mean nothing.
    if (error.type() != ErrorType::kExecutionTimeout && error.type() != ErrorType::kUnavailable) {
      ReportUpTo(step);
      heartbeat_.BeginStep(earlier_steps_ + step);
    }
    throw;
  }
}

void StepLoop::ReportUpTo(int64_t end) {
  for (; reported_ < end; ++reported_) {
    heartbeat_.BeginStep(earlier_steps_ + reported_);
    if (awaits_peers_) heartbeat_.AwaitCollectives();
    const StepMeter::Reading reading = meter_->Take();
    if (awaits_peers_) heartbeat_.position() = -1;
    const std::optional<double> loss = LossIn(reading);
    if (loss) heartbeat_.AddLoss(*loss);
    if (reported_ >= job_.settings.profile_start_step) heartbeat_.AddStepSeconds(reading.seconds);
    Announce(reported_, loss, reading.seconds);
  }
}

std::optional<double> StepLoop::LossIn(const StepMeter::Reading& reading) const {
  if (loss_ == kNoValue) return std::nullopt;
  const double loss = executor_.NumberIn(reading, loss_);
  if (std::isfinite(loss) || job_.settings.only_rank >= 0 || job_.settings.digest_values)
    return loss;
  Fail(ErrorType::kPreconditionNotMet,
       "the loss (variable {}) is {}, which is not finite; --check_numerics finds the first bad "
       "value",
       job_.context.loss_variable, std::isnan(loss) ? "NaN" : "infinity");
}

// Formats on the stack, so that the loop over steps allocates nothing either.
void StepLoop::Announce(int64_t step, std::optional<double> loss, double seconds) const {
  fmt::memory_buffer line;
  const auto end = std::back_inserter(line);
  fmt::format_to(end, "step {}: ", step);
  if (loss) fmt::format_to(end, "loss {:.6f}, ", *loss);
  fmt::format_to(end, "{:.3f} ms", seconds * 1e3);
  log_.Info({line.data(), line.size()});

  if (progress_.number() < 0) return;
  line.clear();
  fmt::format_to(end, R"({{"version": 1, "step": {}, "seconds": {}, "loss": )", step, seconds);
  if (loss && std::isfinite(*loss)) {
    fmt::format_to(end, "{}", *loss);
  } else {
    fmt::format_to(end, "null");
  }
  fmt::format_to(end,
                 R"(, "device_bytes": {}, "host_bytes": {}}})"
                 "\n",
                 device_bytes_, ResidentBytes());
  progress_.Write({line.data(), line.size()}, job_.settings.progress_file);
}

}  // namespace shakedown
