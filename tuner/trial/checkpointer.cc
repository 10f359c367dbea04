#include "tuner/trial/checkpointer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>

#include "base/clock.h"
#include "graph/half_float.h"
#include "tuner/format/shard_runs.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {
namespace {

constexpr int64_t kPieceBytes = 4 << 20;

template <typename Element, typename ToFloat>
bool AllFinite(std::span<const std::byte> bytes, const ToFloat& to_float) {
  const std::span elements(reinterpret_cast<const Element*>(bytes.data()),
                           bytes.size() / sizeof(Element));
  return std::ranges::all_of(elements, [&](Element x) { return std::isfinite(to_float(x)); });
}

bool AllFinite(std::span<const std::byte> bytes, DType dtype) {
  if (dtype == DType::kFloat32) return AllFinite<float>(bytes, std::identity());
  if (dtype == DType::kFloat64) return AllFinite<double>(bytes, std::identity());
  if (dtype == DType::kFloat16) return AllFinite<uint16_t>(bytes, Float16::ToFloat);
  return dtype != DType::kBFloat16 || AllFinite<uint16_t>(bytes, BFloat16::ToFloat);
}

Ints AxesOfMeshes(const TrialContext& context) {
  Ints axes = context.expert_mesh;
  for (int64_t axis = 0; axis < context.first_pipeline_group; ++axis) axes.push_back(axis);
  return axes;
}

// A weight file is this header, and then the elements.
std::string WeightHeader(const TensorType& type) {
  HostTensor no_elements;
  no_elements.type = type;
  return SerializeWeight(no_elements);
}

}  // namespace

Checkpointer::Checkpointer(const WorkerJob& job, Heartbeat& heartbeat, const SignalGate& gate,
                           const StateLayout& state, const Executor& executor, Device& device,
                           ProcessGroup& world)
    : job_(job),
      heartbeat_(heartbeat),
      gate_(gate),
      executor_(executor),
      device_(device),
      world_(world),
      place_(job.context),
      staging_(job.settings.staging_folder),
      plan_(staging_.ReadPlan()),
      axes_(AxesOfMeshes(job.context)),
      coordinates_(world.size() * axes_.size()),
      saved_at_(Now()) {
  Require(job.settings.only_rank < 0, "--only_rank cannot save checkpoints");
  std::vector<int32_t> own;
  for (const int64_t axis : axes_) {
    own.push_back(job.context.groups.contains(axis) ? static_cast<int32_t>(place_.PositionIn(axis))
                                                    : 0);
  }
  if (!own.empty())
    world.AllGather(own.data(), coordinates_.data(), std::ssize(own) * int64_t{sizeof(int32_t)});

  for (const Variable& variable : plan_.variables) {
    holders_.push_back(state.places.contains(variable.name) ? world.index() : -1);
    if (place_.ShardingOf(variable.name).partial_groups.empty()) continue;
    Fail(ErrorType::kUnimplemented, "{} is a partial sum under this strategy, and cannot be saved",
         variable.name);
  }
  world.AllReduce(holders_.data(), holders_.data(), std::ssize(holders_), DType::kInt32,
                  Reduction::kMax);
  if (const auto absent = std::ranges::find(holders_, -1); absent != holders_.end()) {
    Fail(ErrorType::kNotFound, "no rank has {}, which a checkpoint needs",
         plan_.variables[absent - holders_.begin()].name);
  }

  if (world.index() != 0) return;
  staging_.MarkStarted();
  heartbeat_.RequestStop(staging_.StopRequest());
}

int Checkpointer::OwnStopSignal() {
  heartbeat_.RequestStop(gate_.Wait(0));
  return heartbeat_.stop_signal();
}

bool Checkpointer::IsDue(int64_t steps) {
  std::array<int32_t, 2> votes = {OwnStopSignal(),
                                  Now() - saved_at_ >= plan_.every_seconds ? 1 : 0};
  heartbeat_.AwaitCollectives();
  world_.AllReduce(votes.data(), votes.data(), votes.size(), DType::kInt32, Reduction::kMax);
  heartbeat_.position() = -1;
  stop_signal_ = votes[0];
  return stop_signal_ != 0 || votes[1] != 0 ||
         (plan_.every_steps > 0 && (job_.settings.first_step + steps) % plan_.every_steps == 0);
}

void Checkpointer::Save(int64_t steps) {
  if (steps == saved_steps_) return;
  const bool writes = world_.index() == 0;
  heartbeat_.AdvanceSaving();
  if (writes) {
    heartbeat_.position() = -1;
    AwaitCommit();
  } else {
    heartbeat_.AwaitCollectives();
  }
  const fs::path folder = writes ? staging_.BeginDraft() : fs::path();
  const int64_t all_steps = job_.settings.first_step + steps;
  for (size_t index = 0; index < plan_.variables.size(); ++index) {
    SaveVariable(index, folder, all_steps);
    // Ranks that send nothing then make progress too, in their supervisors' eyes.
    world_.Barrier();
    heartbeat_.AdvanceSaving();
  }
  if (writes) staging_.StageDraft(all_steps);
  world_.Barrier();
  heartbeat_.EndSaving();
  saved_steps_ = steps;
  saved_at_ = Now();
}

int64_t Checkpointer::CoordinateOf(int rank, int64_t axis) const {
  const auto found = std::ranges::find(axes_, axis);
  Require(found != axes_.end(), "a variable is sharded over {}, which is no axis of the mesh",
          axis);
  return coordinates_[rank * std::ssize(axes_) + (found - axes_.begin())];
}

// Waits for `train` to commit the previous checkpoint, so that the disk holds two at most. After a
// signal it does not wait, since `train` may be gone.
void Checkpointer::AwaitCommit() {
  while (!staging_.Staged().empty() && stop_signal_ == 0 && OwnStopSignal() == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

// One rank for each shard, out of its replicas.
std::vector<int> Checkpointer::SendersOf(size_t variable) const {
  const int stage_ranks = world_.size() / job_.context.PipelineRanks();
  const int first = holders_[variable] / stage_ranks * stage_ranks;
  const Ints replica_axes = place_.ReplicaAxes(plan_.variables[variable].name);
  std::vector<int> senders;
  for (int rank = first; rank < first + stage_ranks; ++rank) {
    const bool is_replica = std::ranges::any_of(
        replica_axes, [&](int64_t axis) { return CoordinateOf(rank, axis) > 0; });
    if (!is_replica && (world_.index() == 0 || world_.index() == rank)) senders.push_back(rank);
  }
  return senders;
}

void Checkpointer::SaveVariable(size_t index, const fs::path& folder, int64_t steps) {
  const Variable& variable = plan_.variables[index];
  const std::vector<int> senders = SendersOf(index);
  const bool writes = world_.index() == 0;
  const std::string label = fmt::format("{} to the checkpoint of step {}", variable.name, steps);
  Descriptor file;
  if (writes) {
    const fs::path path = PathInside(folder, variable.name);
    if (path.parent_path() != folder && fs::exists(folder))
      fs::create_directories(path.parent_path());
    file = Descriptor::Open(path, O_WRONLY | O_CREAT | O_EXCL);
    file.Write(WeightHeader(variable.type), label);
  }

  const int64_t width = SizeOf(variable.type.dtype);
  const int64_t elements = variable.type.elements();
  for (int64_t begin = 0; begin < elements; begin += kPieceBytes / width) {
    const int64_t end = std::min(elements, begin + kPieceBytes / width);
    if (writes) piece_.resize((end - begin) * width);
    for (const int sender : senders) GatherPiece(variable, sender, begin, end);
    if (!writes) continue;
    if (variable.must_be_finite && !AllFinite(piece_, variable.type.dtype)) {
      Fail(ErrorType::kPreconditionNotMet,
           "{} is not finite after {} steps, so that checkpoint was not saved", variable.name,
           steps);
    }
    file.Write({reinterpret_cast<const char*>(piece_.data()), piece_.size()}, label);
  }
  if (writes && fsync(file.number()) != 0 && errno != EINVAL)
    throw SystemError(errno, "cannot write " + label);
}

// What a rank holds of a piece is one stretch of its shard.
void Checkpointer::GatherPiece(const Variable& variable, int sender, int64_t begin, int64_t end) {
  const int64_t width = SizeOf(variable.type.dtype);
  const auto for_each_run = [&](const std::function<void(const ShardRun&)>& visit) {
    ForEachShardRun(
        place_.ShardingOf(variable.name), [&](int64_t axis) { return CoordinateOf(sender, axis); },
        begin, end, visit);
  };
  int64_t first = -1;
  int64_t last = 0;
  for_each_run([&](const ShardRun& run) {
    if (first < 0) first = run.in_shard;
    last = run.in_shard + run.count;
  });
  if (first < 0) return;

  shard_.resize((last - first) * width);
  const std::array message = {std::span(shard_)};
  if (sender == world_.index()) {
    const ByteRange own = executor_.StateBytes(variable.name);
    Require(last * width <= std::ssize(own), "the shard of {} does not fit its sharding spec",
            variable.name);
    device_.Read(shard_, own.data() + first * width);
    if (sender != 0) return world_.SendReceive(0, message, 0, {});
  } else {
    world_.SendReceive(sender, {}, sender, message);
  }
  for_each_run([&](const ShardRun& run) {
    std::memcpy(&piece_[(run.in_global - begin) * width], &shard_[(run.in_shard - first) * width],
                run.count * width);
  });
}

}  // namespace shakedown
