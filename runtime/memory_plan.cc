#include "runtime/memory_plan.h"

#include <algorithm>
#include <climits>
#include <tuple>
#include <utility>

#include "graph/op_view.h"
#include "runtime/device.h"
#include "runtime/micro_batches.h"
#include "runtime/packing.h"

namespace shakedown {
namespace {

// Sums of tensor sizes are checked against this, so that they cannot overflow.
constexpr int64_t kMaxTotalBytes = int64_t{1} << 60;

void RequireCountable(int64_t bytes) {
  if (bytes > kMaxTotalBytes) Fail(ErrorType::kResourceExhausted, "the program needs over 1 EiB");
}

class Planner {
 public:
  Planner(const Program& program, const std::vector<Task>& tasks, bool in_place)
      : program_(program),
        tasks_(tasks),
        in_place_(in_place),
        end_(static_cast<int>(tasks.size())),
        owner_(program.values.size()),
        last_use_(program.values.size(), -1),
        is_output_(program.values.size()),
        yielded_as_(program.values.size(), kNoValue),
        buffer_of_(program.values.size(), kNoBuffer) {}

  MemoryPlan Run(const StateLayout& layout) && {
    FindLastUses();
    for (const ValueId feed : program_.feeds) NewBuffer(feed, -1);
    for (const State& state : program_.state) {
      if (state.in != kNoValue) NewBuffer(state.in, -1).state = &state;
    }
    for (int time = 0; time < end_; ++time) AssignOutputs(time);
    for (const State& state : program_.state) WriteStateDirectly(state);
    KeepInputsOfCollectives();
    return Place(layout);
  }

 private:
  static constexpr int kNoBuffer = MemoryPlan::kNoBuffer;

  // Bytes that hold one value after another.
  struct Buffer {
    LiveInterval interval;
    // Set where they are a persistable variable's fixed place.
    const State* state = nullptr;
    // The task at which a conditional block's result takes them over.
    int due = INT_MAX;
  };

  // A block's result has its bytes from the block's start, since it is the old value if the block
  // is skipped. Until the body yields, the body's own values may use them.
  struct Reservation {
    int due = 0;
    // That of an enclosing block on the same bytes.
    int outer_due = INT_MAX;
  };

  static bool CopiesToResult(const Task& task) {
    return task.kind == Task::Kind::kCopy && IsConditional(*task.op);
  }

  void FindLastUses() {
    for (size_t value = 0; value < owner_.size(); ++value) owner_[value] = static_cast<int>(value);
    for (int time = 0; time < end_; ++time) {
      const Task& task = tasks_[time];
      if (task.kind == Task::Kind::kView) owner_[task.target] = owner_[task.source];
      for (const ValueId value : Reads(task)) last_use_[owner_[value]] = time;
      for (const ValueId value : Writes(task)) last_use_[value] = time;
      if (!CopiesToResult(task)) continue;
      const auto [entry, is_new] = reservations_.try_emplace(task.target);
      entry->second.due = time;
      if (!is_new) yielded_as_[owner_[task.source]] = task.target;
    }
    for (const ValueId output : program_.outputs) {
      last_use_[output] = end_;
      is_output_[output] = true;
    }
    for (const State& state : program_.state) last_use_[state.last()] = end_;
  }

  Buffer& BufferOf(ValueId value) { return buffers_[buffer_of_[owner_[value]]]; }

  Buffer& NewBuffer(ValueId value, int time) {
    buffer_of_[value] = static_cast<int>(buffers_.size());
    const int64_t bytes = RoundUp(program_.type(value).bytes(), kArenaAlignment);
    RequireCountable(total_bytes_ += bytes);
    return buffers_.emplace_back(Buffer{{bytes, time, last_use_[value]}});
  }

  void AssignOutputs(int time) {
    const Task& task = tasks_[time];
    if (CopiesToResult(task)) return AssignResult(task.target, task.source, time);
    for (const ValueId value : Writes(task)) TryYieldDirectly(value, time);
    if (task.kind == Task::Kind::kCopy && buffer_of_[task.target] == kNoBuffer) {
      TryOverwrite(task.target, task.source, time);
    }
    if (task.kind == Task::Kind::kKernel && in_place_) {
      const OpView op(program_, *task.op);
      for (const Overwrite& overwrite : op.def().overwrites) {
        if (op.Count(overwrite.output) > 1) OverwriteByPosition(op, overwrite, time);
        if (op.Count(overwrite.output) != 1) continue;
        for (const ValueId input : op.Operands(overwrite.input)) {
          if (buffer_of_[op.Operand(overwrite.output)] != kNoBuffer) break;
          if (IsAlsoReadElsewhere(op, overwrite.output, input)) continue;
          TryOverwrite(op.Operand(overwrite.output), input, time);
        }
      }
    }
    for (const ValueId value : Writes(task)) {
      if (buffer_of_[value] == kNoBuffer) NewBuffer(value, time);
    }
  }

  void AssignResult(ValueId result, ValueId source, int time) {
    Reservation& reservation = reservations_.at(result);
    if (time == reservation.due) {
      BufferOf(result).due = reservation.outer_due;
      BufferOf(result).interval.last = last_use_[result];
      return;
    }
    if (BufferOf(source).interval.last <= reservation.due && MayHold(BufferOf(source), result)) {
      buffer_of_[result] = buffer_of_[owner_[source]];
    } else {
      NewBuffer(result, time).interval.last = time;
    }
    reservation.outer_due = std::exchange(BufferOf(result).due, reservation.due);
  }

  void TryYieldDirectly(ValueId value, int time) {
    const ValueId result = yielded_as_[value];
    if (result == kNoValue || buffer_of_[result] == kNoBuffer) return;
    Buffer& buffer = BufferOf(result);
    if (buffer.interval.last >= time || last_use_[value] > buffer.due) return;
    buffer_of_[value] = buffer_of_[result];
    buffer.interval.last = last_use_[value];
  }

  void OverwriteByPosition(const OpView& op, const Overwrite& overwrite, int time) {
    const Values& inputs = op.Operands(overwrite.input);
    std::map<ValueId, int> uses;
    for (const ValueId input : inputs) ++uses[owner_[input]];
    for (int i = 0; i < std::ssize(inputs); ++i) {
      const ValueId output = op.Operand(overwrite.output, i);
      if (uses[owner_[inputs[i]]] == 1 && buffer_of_[output] == kNoBuffer)
        TryOverwrite(output, inputs[i], time);
    }
  }

  // A collective runs beside the ops after it, which would have to wait for it if they reused its
  // inputs' bytes. So those stay until a result is read, the next collective starts, or the next
  // micro-batch starts its forward pass, which ends at the peak of memory.
  void KeepInputsOfCollectives() {
    const Task* running = nullptr;
    for (int time = 0; time < end_; ++time) {
      const Task& task = tasks_[time];
      const bool collective = task.kind == Task::Kind::kKernel && task.op->Is(Trait::kCollective);
      if (running != nullptr && task.kind != Task::Kind::kView &&
          (collective || StartsNextForward(task, *running) || ReadsFrom(task, *running))) {
        for (const ValueId input : Reads(*std::exchange(running, nullptr))) {
          BufferOf(input).interval.last = std::max(BufferOf(input).interval.last, time - 1);
        }
      }
      if (collective) running = &task;
    }
  }

  static bool StartsNextForward(const Task& task, const Task& earlier) {
    return task.op != nullptr && task.op->role == Role::kForward &&
           earlier.op->role == Role::kBackward;
  }

  bool ReadsFrom(const Task& reader, const Task& writer) const {
    const Values written = Writes(writer);
    return std::ranges::any_of(Reads(reader), [&](ValueId value) {
      return std::ranges::count(written, owner_[value]) > 0;
    });
  }

  // Whether the same bytes also reach the op through a slot that `output` may not overwrite.
  bool IsAlsoReadElsewhere(const OpView& op, const std::string& output, ValueId input) const {
    return std::ranges::any_of(op.def().inputs, [&](const Slot& slot) {
      const auto allows = [&](const Overwrite& overwrite) {
        return overwrite.output == output && overwrite.input == slot.name;
      };
      if (slot.shape_only || std::ranges::any_of(op.def().overwrites, allows)) return false;
      return std::ranges::any_of(op.Operands(slot.name),
                                 [&](ValueId other) { return owner_[other] == owner_[input]; });
    });
  }

  void TryOverwrite(ValueId output, ValueId input, int time) {
    Buffer& buffer = BufferOf(input);
    const TensorType& from = program_.type(input);
    const TensorType& to = program_.type(output);
    if (buffer.interval.last != time || from.dtype != to.dtype || from.bytes() != to.bytes())
      return;
    // Another output of this op may have taken the bytes, and be unused too.
    for (const ValueId sibling : Writes(tasks_[time])) {
      if (buffer_of_[sibling] == buffer_of_[owner_[input]]) return;
    }
    if (!MayHold(buffer, output)) return;
    buffer_of_[output] = buffer_of_[owner_[input]];
    buffer.interval.last = last_use_[output];
  }

  bool MayHold(const Buffer& buffer, ValueId value) const {
    if (last_use_[value] > buffer.due) return false;
    // A variable's place is only for its own versions, and must be free for the last of them.
    return buffer.state == nullptr || value == buffer.state->out ||
           (program_.name(value) == buffer.state->name && !is_output_[value]);
  }

  // Spares the write-back where the old value is dead before the new one is begun.
  void WriteStateDirectly(const State& state) {
    if (state.out == kNoValue) return;
    Buffer& buffer = BufferOf(state.out);
    if (state.in == kNoValue || BufferOf(state.in).interval.last < buffer.interval.first) {
      buffer.state = &state;
    }
  }

  // Buffers are of one family if they start as copies of one value, and end as copies of one value.
  // The families' numbers do not depend on how many micro-batches there are.
  void FindFamilies(const MicroBatches& micro_batches) {
    // The first value, the last, and how many buffers of its micro-batch had both before it.
    using Key = std::tuple<ValueId, ValueId, int>;
    std::vector<Key> keys(buffers_.size(), {kNoValue, kNoValue, 0});
    const auto hold = [&](ValueId value) {
      auto& [first, last, earlier] = keys[buffer_of_[value]];
      last = micro_batches.original[value];
      if (first == kNoValue) first = last;
    };
    std::ranges::for_each(program_.feeds, hold);
    for (const Task& task : tasks_) std::ranges::for_each(Writes(task), hold);

    std::map<Key, int> counts;
    std::map<Key, std::vector<LiveInterval*>> families;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (buffers_[i].state != nullptr) continue;
      LiveInterval& interval = buffers_[i].interval;
      auto& [first, last, earlier] = keys[i];
      interval.micro_batch = interval.first < 0 ? 0 : micro_batches.of_task[interval.first];
      interval.is_repeated = micro_batches.is_repeated[first];
      earlier = counts[{first, last, interval.micro_batch}]++;
      families[keys[i]].push_back(&interval);
    }
    for (int number = 0; const auto& [key, members] : families) {
      for (LiveInterval* const member : members) member->family = number;
      ++number;
    }
  }

  MemoryPlan Place(const StateLayout& layout) {
    const MicroBatches micro_batches = FindMicroBatches(program_, tasks_);
    // A step that only fills and drains a pipeline packs tighter without families.
    if (micro_batches.steady_from > 0) FindFamilies(micro_batches);
    std::vector<LiveInterval> temporaries;
    for (const Buffer& buffer : buffers_) {
      if (buffer.state == nullptr) temporaries.push_back(buffer.interval);
    }
    const Packing packing = Pack(temporaries, {micro_batches.in_flight, micro_batches.steady_from,
                                               micro_batches.interleaves});

    MemoryPlan plan{.temporary_bytes = packing.bytes, .live_bytes = PeakLiveBytes(temporaries)};
    std::vector<int64_t> buffer_offsets;
    std::vector<int> numbers;
    for (const Buffer& buffer : buffers_) {
      if (buffer.state != nullptr) {
        buffer_offsets.push_back(layout.places.at(buffer.state->name).offset);
        numbers.push_back(kNoBuffer);
        continue;
      }
      buffer_offsets.push_back(layout.end + packing.offsets[plan.buffers.size()]);
      numbers.push_back(static_cast<int>(plan.buffers.size()));
      plan.buffers.push_back({buffer.interval.bytes, buffer.interval.first, buffer.interval.last});
    }
    for (const ValueId owner : owner_) {
      const int buffer = buffer_of_[owner];
      plan.offsets.push_back(buffer == kNoBuffer ? kNoOffset : buffer_offsets[buffer]);
      plan.buffer_of.push_back(buffer == kNoBuffer ? kNoBuffer : numbers[buffer]);
    }
    return plan;
  }

  const Program& program_;
  const std::vector<Task>& tasks_;
  const bool in_place_;
  const int end_;
  // By value: the value whose bytes a view shows, else itself.
  Values owner_;
  // By owner: the last task that uses it or any view of it.
  std::vector<int> last_use_;
  std::vector<bool> is_output_;
  // By owner: the result of a conditional block that it becomes, if any.
  Values yielded_as_;
  std::map<ValueId, Reservation> reservations_;
  std::vector<int> buffer_of_;
  std::vector<Buffer> buffers_;
  int64_t total_bytes_ = 0;
};

}  // namespace

void StateLayout::Add(const Program& program) {
  for (const State& state : program.state) {
    const TensorType& type = program.type(state.in == kNoValue ? state.out : state.in);
    int64_t& used = state.on_host ? host_bytes : end;
    const auto [entry, is_new] =
        places.try_emplace(state.name, Place{type, used + (state.on_host ? kHostOffset : 0)});
    Place& place = entry->second;
    place.is_parameter |= state.is_parameter;
    if (is_new) RequireCountable(used += RoundUp(type.bytes(), kArenaAlignment));
    Require(place.type.Holds(type), "variable {} is {} in one program and {} in the other",
            state.name, ToString(place.type), ToString(type));
  }
}

MemoryPlan PlanMemory(const Program& program, const std::vector<Task>& tasks,
                      const StateLayout& layout, bool in_place) {
  return Planner(program, tasks, in_place).Run(layout);
}

}  // namespace shakedown
