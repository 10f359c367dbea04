// Ops join a group of open neighbours in program order. A group closes when an op outside it reads
// one of its results, and runs in the place of its last member, so no op that is passed over needs
// it.

#include <algorithm>
#include <list>
#include <numeric>

#include "ops/fusion/fusion.h"
#include "ops/fusion/loop_merging.h"
#include "ops/fusion/lowering.h"

namespace shakedown {

namespace {

// A member's inputs stay alive until its group runs, so a group waits for only this many ops.
constexpr int kLongestWait = 24;

struct LoopGroup {
  // Its tensors are the bases of views.
  Loop loop;
  // Positions of ops, in order.
  std::vector<int> members;
  // The views of the members' results.
  std::vector<int> views;
};

class LoopFusion {
 public:
  LoopFusion(Program& program, const FusionOptions& options)
      : program_(program),
        kept_(KeptValues(program, options)),
        base_(program.values.size()),
        readers_(program.values.size()),
        has_shape_reader_(program.values.size()),
        last_read_(program.values.size()),
        is_state_(program.values.size()),
        group_of_(program.values.size()),
        removed_(program.ops.size()) {
    std::iota(base_.begin(), base_.end(), 0);
    for (const State& state : program.state) {
      if (state.in != kNoValue) is_state_[state.in] = true;
    }
    for (int index = 0; index < std::ssize(program.ops); ++index) NoteReads(index);
  }

  void Run() && {
    for (int index = 0; index < std::ssize(program_.ops); ++index) Visit(index);
    while (!open_.empty()) Close(open_.front());
    std::vector<Op> old = std::exchange(program_.ops, {});
    program_.ops.reserve(old.size());
    for (int index = 0; index < std::ssize(old); ++index) {
      if (!removed_[index]) program_.ops.push_back(std::move(old[index]));
      const auto views = views_after_.find(index);
      if (views == views_after_.end()) continue;
      std::ranges::move(views->second, std::back_inserter(program_.ops));
    }
  }

 private:
  void NoteReads(int index) {
    const Op& op = program_.ops[index];
    if (op.def->view) base_[op.outputs[0][0]] = base_[op.inputs[0][0]];
    for (const ValueId input : DataInputs(op)) {
      ++readers_[input];
      last_read_[base_[input]] = index;
    }
    const auto note_shapes = [&](const Op& reader) {
      for (size_t slot = 0; slot < reader.inputs.size(); ++slot) {
        if (!reader.def->inputs[slot].shape_only) continue;
        for (const ValueId input : reader.inputs[slot]) has_shape_reader_[input] = true;
      }
    };
    note_shapes(op);
    ForEachOp(op.body, note_shapes);
  }

  // Only ops of one phase and one micro-batch join, so every micro-batch is fused alike.
  std::pair<Role, int> PhaseOf(int index) const {
    const Op& op = program_.ops[index];
    const Values outputs = Flatten(op.outputs);
    const bool is_copy = !outputs.empty() && program_.values[outputs[0]].copy_of != kNoValue;
    return {op.role, is_copy ? program_.values[outputs[0]].micro_batch : -1};
  }

  void Visit(int index) {
    const Op& op = program_.ops[index];
    for (auto group = open_.begin(); group != open_.end();) {
      LoopGroup& waiting = *group++;
      const int last = waiting.members.back();
      if (IsConditional(op) || op.role != program_.ops[last].role || index - last > kLongestWait)
        Close(waiting);
    }
    const Values inputs = AllInputs(op);
    if (op.def->view && inputs.size() == 1) {
      if (LoopGroup* const group = group_of_[inputs[0]]) {
        group->views.push_back(index);
        Claim(index, group);
      }
      return;
    }
    std::optional<Loop> loop = LowerToLoop({program_, op});
    if (loop) {
      for (LoopNode& node : loop->nodes) {
        if (node.kind == LoopNode::Kind::kLoad) node.tensor = base_[node.tensor];
      }
      return Join(index, inputs, {*std::move(loop), {index}});
    }
    for (const ValueId input : inputs) {
      if (group_of_[input] != nullptr) Close(*group_of_[input]);
    }
  }

  void Claim(int index, LoopGroup* group) {
    for (const Values& slot : program_.ops[index].outputs) {
      for (const ValueId output : slot) group_of_[output] = group;
    }
  }
  void ClaimAll(const LoopGroup& group, LoopGroup* owner) {
    for (const int index : group.members) Claim(index, owner);
    for (const int index : group.views) Claim(index, owner);
  }

  // Whether merging would spare a read, or for two plain sums over rows, their launches.
  static bool AreSiblings(const Loop& one, const Loop& other) {
    const auto only_sums = [](const Loop& loop) {
      return loop.Count(LoopNode::Kind::kStore) == 0 && loop.Count(LoopNode::Kind::kColumnSum) < 4;
    };
    if (one.size != other.size) return false;
    return (only_sums(one) && only_sums(other)) ||
           std::ranges::any_of(one.nodes, [&](const LoopNode& node) {
             return node.kind == LoopNode::Kind::kLoad && node.map.size == one.size &&
                    one.size > 1 && std::ranges::count(other.nodes, node) > 0;
           });
  }

  bool Absorb(LoopGroup& earlier, LoopGroup& later) {
    if (PhaseOf(earlier.members.back()) != PhaseOf(later.members.back())) return false;
    std::optional<Loop> merged = MergeLoops(earlier.loop, later.loop);
    if (!merged) return false;
    later.loop = *std::move(merged);
    later.members.insert(later.members.end(), earlier.members.begin(), earlier.members.end());
    later.views.insert(later.views.end(), earlier.views.begin(), earlier.views.end());
    std::ranges::sort(later.members);
    std::ranges::sort(later.views);
    Forget(earlier);
    return true;
  }

  void Forget(LoopGroup& group) {
    ClaimAll(group, nullptr);
    open_.remove_if([&](const LoopGroup& other) { return &other == &group; });
  }

  // A sum over rows in bf16 that is only cast to fp32 is stored in fp32 at once.
  bool TakeUpcast(int index, ValueId input) {
    const Op& op = program_.ops[index];
    LoopGroup* const group = group_of_[input];
    const ValueId result = op.outputs[0].empty() ? kNoValue : op.outputs[0][0];
    if (!op.Is(Trait::kCast) || group == nullptr ||
        program_.type(input).dtype != DType::kBFloat16 ||
        program_.type(result).dtype != DType::kFloat32)
      return false;
    const auto sum = std::ranges::find_if(group->loop.nodes, [&](const LoopNode& node) {
      return node.kind == LoopNode::Kind::kColumnSum && node.tensor == input;
    });
    if (sum == group->loop.nodes.end() || readers_[input] != 1 || kept_[input]) return false;
    sum->tensor = result;
    group->members.push_back(index);
    Claim(index, group);
    return true;
  }

  void Join(int index, const Values& inputs, LoopGroup joined) {
    if (TakeUpcast(index, inputs[0])) return;
    for (const ValueId input : inputs) {
      LoopGroup* const producer = group_of_[input];
      if (producer != nullptr && !Absorb(*producer, joined)) Close(*producer);
    }
    for (auto group = open_.begin(); group != open_.end();) {
      LoopGroup& other = *group++;
      if (AreSiblings(other.loop, joined.loop)) Absorb(other, joined);
    }
    LoopGroup& added = open_.emplace_back(std::move(joined));
    ClaimAll(added, &added);
  }

  // The group's values that something outside it reads, or that a view of such a value shows.
  Values NeededValues(const LoopGroup& group) const {
    Values read_inside;
    for (const auto* ops : {&group.members, &group.views}) {
      for (const int index : *ops)
        std::ranges::copy(DataInputs(program_.ops[index]), std::back_inserter(read_inside));
    }
    Values needed;
    const auto is_needed = [&](ValueId value) {
      return kept_[value] || readers_[value] > std::ranges::count(read_inside, value);
    };
    for (auto view = group.views.rbegin(); view != group.views.rend(); ++view) {
      const Op& op = program_.ops[*view];
      if (is_needed(op.outputs[0][0]) || std::ranges::count(needed, op.outputs[0][0]) > 0)
        needed.insert(needed.end(), {op.outputs[0][0], op.inputs[0][0]});
    }
    for (const LoopNode& node : group.loop.nodes) {
      if (node.writes() && is_needed(node.tensor)) needed.push_back(node.tensor);
    }
    return needed;
  }

  bool MayDonate(ValueId input, ValueId output, int position) const {
    return program_.type(input).dtype == program_.type(output).dtype &&
           program_.type(input).elements() == program_.type(output).elements() &&
           (is_state_[input] ? program_.name(input) == program_.name(output)
                             : last_read_[input] <= position && !kept_[input]);
  }

  // Lists the loop's tensors in the op's slots, and has its nodes refer to them by position. The
  // outputs of the loop's own size come first, and of those the ones that take an input's bytes.
  void Connect(Loop& loop, Op& op, int position) const {
    Values inputs;
    Values outputs;
    for (const LoopNode& node : loop.nodes) {
      Values& list = node.writes() ? outputs : inputs;
      if (node.tensor != LoopNode::kNone && std::ranges::count(list, node.tensor) == 0)
        list.push_back(node.tensor);
    }
    const auto is_full = [&](ValueId value) {
      return program_.type(value).elements() == loop.size;
    };
    std::ranges::stable_sort(outputs, std::greater(), is_full);
    int donated = 0;
    for (size_t i = 0; i < outputs.size() && is_full(outputs[i]); ++i) {
      const auto donor = std::find_if(inputs.begin() + donated, inputs.end(), [&](ValueId input) {
        return MayDonate(input, outputs[i], position);
      });
      if (donor == inputs.end()) continue;
      std::swap(*donor, inputs[donated]);
      std::swap(outputs[i], outputs[donated++]);
    }
    for (LoopNode& node : loop.nodes) {
      if (node.tensor == LoopNode::kNone) continue;
      const Values& list = node.writes() ? outputs : inputs;
      node.dtype = program_.type(node.tensor).dtype;
      node.tensor = static_cast<int32_t>(std::ranges::find(list, node.tensor) - list.begin());
    }
    op.inputs = {{inputs.begin(), inputs.begin() + donated},
                 {inputs.begin() + donated, inputs.end()}};
    op.outputs = {std::move(outputs), {}};
  }

  void Close(LoopGroup& group) {
    if (group.members.size() > 1 || NeedsLoop(program_.ops[group.members[0]])) {
      const LoopGroup closed = group;
      Forget(group);
      Replace(closed);
    } else {
      Forget(group);
    }
  }

  void Replace(const LoopGroup& group) {
    const Values needed = NeededValues(group);
    const auto is_needed = [&](ValueId value) { return std::ranges::count(needed, value) > 0; };
    Loop loop = FinishLoop(group.loop, is_needed);
    if (loop.nodes.empty()) return;
    const int position = group.members.back();
    const Op& last = program_.ops[position];
    const bool draws = loop.Count(LoopNode::Kind::kDraw) > 0;
    Op fused{.def = &FusionDef(draws), .role = last.role, .stage = last.stage, .scope = last.scope};
    Connect(loop, fused, position);
    // A rank's draws are numbered by the size of the first output.
    if (draws && program_.type(fused.outputs[0][0]).elements() != loop.size) return;

    const auto remove = [&](int index) {
      removed_[index] = true;
      for (const ValueId output : Flatten(program_.ops[index].outputs)) {
        if (has_shape_reader_[output] && !is_needed(output)) fused.outputs[1].push_back(output);
      }
    };
    Strings names;
    Attributes random;
    for (const int index : group.members) {
      const Op& member = program_.ops[index];
      remove(index);
      names.push_back(member.def->name);
      if (!draws || !member.def->random || OpView(program_, member).Bool("is_test") ||
          OpView(program_, member).Real("dropout_prob") == 0)
        continue;
      random = member.attributes;
      random["global_shape"] = Ints();
      std::erase_if(random,
                    [&](const auto& entry) { return !fused.def->defaults.contains(entry.first); });
    }
    for (const int index : group.views) {
      if (!is_needed(program_.ops[index].outputs[0][0])) {
        remove(index);
      } else if (index < position) {
        views_after_[position].push_back(program_.ops[index]);
        removed_[index] = true;
      }
    }
    std::vector<TensorType> types;
    for (const ValueId output : Flatten(fused.outputs)) types.push_back(program_.type(output));
    fused.attributes =
        FusionAttributes(loop, types, std::ssize(fused.outputs[0]), std::move(names));
    fused.attributes.merge(random);
    program_.ops[position] = std::move(fused);
    removed_[position] = false;
  }

  Program& program_;
  // By value.
  std::vector<bool> kept_;
  Values base_;
  std::vector<int> readers_;
  std::vector<bool> has_shape_reader_;
  std::vector<int> last_read_;
  std::vector<bool> is_state_;
  std::vector<LoopGroup*> group_of_;
  // By op.
  std::vector<bool> removed_;
  std::map<int, std::vector<Op>> views_after_;
  std::list<LoopGroup> open_;
};

}  // namespace

void FuseLoops(Program& program, const FusionOptions& options) {
  LoopFusion(program, options).Run();
}

}  // namespace shakedown
