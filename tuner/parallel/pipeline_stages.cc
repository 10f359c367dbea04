#include "tuner/parallel/pipeline_stages.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "graph/builder.h"
#include "graph/passes/subprogram.h"
#include "ops/common/listed_types.h"

namespace shakedown {
namespace {

// The stages that have a value, in order. Empty for one that any stage can compute.
using Owners = std::vector<int>;

class StageSplit {
 public:
  StageSplit(const Program& program, const OpRegistry& registry,
             const std::vector<int>& rank_of_stage, int64_t first_group)
      : source_(program),
        registry_(registry),
        rank_of_stage_(rank_of_stage),
        first_group_(first_group),
        owners_(program.values.size()) {
    for (const Op& op : program.ops) {
      const Owners owners = OwnersOf(op);
      for (const ValueId output : Flatten(op.outputs)) owners_[output] = owners;
    }
  }

  PipelinePrograms Run() && {
    std::vector<int> all(std::ranges::max(rank_of_stage_) + 1);
    std::iota(all.begin(), all.end(), 0);
    result_.groups = {all};
    for (const int rank : all) result_.programs.push_back(ProgramOf(rank));
    return std::move(result_);
  }

 private:
  bool Includes(const Owners& owners, int rank) const {
    return std::ranges::any_of(owners, [&](int stage) { return rank_of_stage_[stage] == rank; });
  }

  bool JoinsStages(const Op& op) const {
    if (op.stage != kAnyStage || !op.Is(Trait::kAddN)) return false;
    std::set<Owners> distinct;
    for (const ValueId addend : op.inputs[0]) distinct.insert(owners_[addend]);
    distinct.erase(Owners());
    return distinct.size() > 1;
  }

  Owners OwnersOf(const Op& op) const {
    if (op.stage != kAnyStage) return {op.stage};
    const bool joins = JoinsStages(op);
    Owners owners;
    for (const ValueId input : AllInputs(op)) {
      const Owners& other = owners_[input];
      if (other.empty()) continue;
      Owners both;
      if (joins || owners.empty()) {
        std::ranges::set_union(owners, other, std::back_inserter(both));
      } else {
        std::ranges::set_intersection(owners, other, std::back_inserter(both));
      }
      if (both.empty()) {
        Fail(ErrorType::kUnimplemented, "{} needs values from several stages of the pipeline",
             Describe(source_, op));
      }
      owners = std::move(both);
    }
    return owners;
  }

  // The values of stage `from` that stage `to` reads.
  Values Crossing(int from, int to) const {
    std::set<ValueId> values;
    for (const Op& op : source_.ops) {
      for (const ValueId input : op.stage == to ? AllInputs(op) : Values()) {
        if (owners_[input] == Owners{from}) values.insert(input);
      }
    }
    return {values.begin(), values.end()};
  }

  Op MakeOp(const char* type, Values inputs, Values outputs, const Attributes& attributes,
            Role role) const {
    const OpDef& def = registry_.Get(type);
    Op op{.def = &def, .attributes = CompleteAttributes(def, attributes), .role = role};
    op.inputs.resize(def.inputs.size());
    op.outputs.resize(def.outputs.size());
    op.inputs[0] = std::move(inputs);
    op.outputs[0] = std::move(outputs);
    return op;
  }

  void AddTransfer(std::vector<Op>& ops, int stage, int peer, bool sends) const {
    if (peer < 0 || peer >= std::ssize(rank_of_stage_) ||
        rank_of_stage_[peer] == rank_of_stage_[stage])
      return;
    const Values values = sends ? Crossing(stage, peer) : Crossing(peer, stage);
    if (values.empty()) return;
    std::vector<TensorType> types;
    for (const ValueId value : sends ? Values() : values) types.push_back(source_.type(value));
    Attributes attributes = ListedTypeAttributes(types);
    attributes.insert({{"ring_id", first_group_}, {"peer", rank_of_stage_[peer]}});
    ops.push_back(MakeOp("send_recv", sends ? values : Values(), sends ? Values() : values,
                         attributes, (peer > stage) == sends ? Role::kForward : Role::kBackward));
    ops.back().stage = stage;
  }

  void AddTransfers(std::vector<Op>& ops, int rank, Role role, bool sends) const {
    const int ahead = (role == Role::kForward) == sends ? 1 : -1;
    for (int stage = 0; stage < std::ssize(rank_of_stage_) && role != Role::kOptimize; ++stage) {
      if (rank_of_stage_[stage] == rank) AddTransfer(ops, stage, stage + ahead, sends);
    }
  }

  // Each addend counts on the rank of the first stage that has it.
  void AddJoin(Program& program, const Op& op, int rank) {
    const ValueId total = op.outputs[0][0];
    const Owners& owners = owners_[total];
    std::set<int> ranks;
    for (const int stage : owners) ranks.insert(rank_of_stage_[stage]);
    if (ranks.size() == 1) return program.ops.push_back(op);

    Values addends = op.inputs[0];
    std::erase_if(addends, [&](ValueId addend) {
      return rank_of_stage_[(owners_[addend].empty() ? owners : owners_[addend]).front()] != rank;
    });
    const auto own = static_cast<ValueId>(program.values.size());
    const TensorType& type = source_.type(total);
    program.values.push_back({source_.name(total) + "@own", type});
    program.ops.push_back(
        addends.empty() ? MakeOp("fill_constant", {}, {own},
                                 {{"shape", type.shape}, {"dtype", Code(type.dtype)}}, op.role)
                        : MakeOp("sum", addends, {own}, {}, op.role));

    const std::vector<int> members(ranks.begin(), ranks.end());
    auto group = std::ranges::find(result_.groups, members);
    if (group == result_.groups.end()) group = result_.groups.insert(group, members);
    program.ops.push_back(MakeOp("c_allreduce_sum", {own}, {total},
                                 {{"ring_id", first_group_ + (group - result_.groups.begin())}},
                                 op.role));
  }

  // The rank's own ops with their transfers, and all the ops that no stage owns.
  Program Candidates(int rank) {
    Program program{.values = source_.values, .state = source_.state};
    for (const Role role : {Role::kForward, Role::kBackward, Role::kOptimize}) {
      AddTransfers(program.ops, rank, role, /*sends=*/false);
      for (const Op& op : source_.ops) {
        if (op.role != role) continue;
        const Owners& owners = owners_[Flatten(op.outputs).front()];
        if (!owners.empty() && !Includes(owners, rank)) continue;
        if (JoinsStages(op)) {
          AddJoin(program, op, rank);
        } else {
          program.ops.push_back(op);
        }
      }
      AddTransfers(program.ops, rank, role, /*sends=*/true);
    }
    return program;
  }

  Program ProgramOf(int rank) {
    const Program program = Candidates(rank);
    const auto is_own = [&](ValueId value) {
      return value >= std::ssize(owners_) || Includes(owners_[value], rank);
    };
    Values roots;
    for (const Op& op : program.ops) {
      for (const ValueId value : op.Is(Trait::kSendRecv) ? AllInputs(op) : Values())
        roots.push_back(value);
      std::ranges::copy_if(Flatten(op.outputs), std::back_inserter(roots), is_own);
    }
    // A stage that reads a variable such as the step count keeps its own copy up to date.
    std::vector<bool> kept;
    for (size_t known = 0; known != roots.size();) {
      known = roots.size();
      kept = NeededOps(program, roots);
      std::vector<bool> used(program.values.size());
      for (size_t i = 0; i < kept.size(); ++i) {
        for (const ValueId value : kept[i] ? AllInputs(program.ops[i]) : Values())
          used[value] = true;
      }
      std::vector<bool> rooted(program.values.size());
      for (const ValueId root : roots) rooted[root] = true;
      for (const State& state : program.state) {
        if (state.in != kNoValue && state.out != kNoValue && used[state.in] &&
            owners_[state.out].empty() && !rooted[state.out]) {
          roots.push_back(state.out);
        }
      }
    }
    for (size_t i = 0; i < kept.size(); ++i)
      kept[i] = kept[i] || program.ops[i].Is(Trait::kSendRecv);
    Values outputs = source_.outputs;
    std::erase_if(outputs, [&](ValueId output) { return !is_own(output); });
    return Subprogram(program, kept, outputs);
  }

  const Program& source_;
  const OpRegistry& registry_;
  const std::vector<int>& rank_of_stage_;
  int64_t first_group_;
  std::vector<Owners> owners_;
  PipelinePrograms result_;
};

}  // namespace

PipelinePrograms SplitPipeline(Program program, const OpRegistry& registry,
                               const std::vector<int>& rank_of_stage, int64_t first_group) {
  if (std::ranges::max(rank_of_stage) > 0)
    return StageSplit(program, registry, rank_of_stage, first_group).Run();
  PipelinePrograms single;
  single.programs.push_back(std::move(program));
  return single;
}

}  // namespace shakedown
