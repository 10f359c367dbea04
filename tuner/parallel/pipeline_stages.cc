#include "tuner/parallel/pipeline_stages.h"

#include <algorithm>
#include <numeric>

#include "graph/builder.h"
#include "graph/passes/subprogram.h"
#include "ops/common/listed_types.h"
#include "tuner/parallel/mesh.h"

namespace shakedown {
namespace {

// The stages that have a value, in order. Empty for one that any stage can compute.
using Owners = std::vector<int>;

class StageSplit {
 public:
  StageSplit(const Program& program, const OpRegistry& registry, int count)
      : source_(program), registry_(registry), owners_(program.values.size()) {
    Owners& all = result_.group_ids.emplace_back(count);
    std::iota(all.begin(), all.end(), 0);
    for (const Op& op : program.ops) {
      const Owners owners = OwnersOf(op);
      for (const ValueId output : Flatten(op.outputs)) {
        owners_[output] = owners;
      }
    }
  }

  Stages Run() && {
    const Owners all = result_.group_ids[0];
    for (const int stage : all) result_.programs.push_back(ProgramOf(stage));
    return std::move(result_);
  }

 private:
  static bool Includes(const Owners& owners, int stage) {
    return std::ranges::binary_search(owners, stage);
  }

  bool JoinsStages(const Op& op) const {
    if (op.stage != kAnyStage || op.def->name != "sum") return false;
    std::set<Owners> distinct;
    for (const ValueId term : op.inputs[0]) distinct.insert(owners_[term]);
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
      joins || owners.empty()
          ? static_cast<void>(std::ranges::set_union(owners, other, std::back_inserter(both)))
          : static_cast<void>(
                std::ranges::set_intersection(owners, other, std::back_inserter(both)));
      if (both.empty()) {
        Fail(ErrorType::kUnimplemented, "{} needs values from several stages of the pipeline",
             Describe(source_, op));
      }
      owners = std::move(both);
    }
    return owners;
  }

  // What `to` reads of the values that `from` makes.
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

  void AddMessage(std::vector<Op>& ops, int stage, int peer, bool sends) const {
    if (peer < 0 || peer >= std::ssize(result_.group_ids[0])) return;
    const Values values = sends ? Crossing(stage, peer) : Crossing(peer, stage);
    if (values.empty()) return;
    std::vector<TensorType> types;
    for (const ValueId value : sends ? Values() : values) types.push_back(source_.type(value));
    Attributes attributes = ListedTypeAttributes(types);
    attributes.insert({{"ring_id", kPipelineGroup}, {"peer", peer}});
    ops.push_back(MakeOp("send_recv", sends ? values : Values(), sends ? Values() : values,
                         attributes, (peer > stage) == sends ? Role::kForward : Role::kBackward));
  }

  // Each term counts in the first stage that has it.
  void AddJoin(Program& program, const Op& op, int stage) {
    const ValueId total = op.outputs[0][0];
    const Owners& owners = owners_[total];
    Values terms = op.inputs[0];
    std::erase_if(terms, [&](ValueId term) {
      return (owners_[term].empty() ? owners : owners_[term]).front() != stage;
    });
    const auto own = static_cast<ValueId>(program.values.size());
    const TensorType& type = source_.type(total);
    program.values.push_back({source_.name(total) + "@own", type});
    program.ops.push_back(
        terms.empty() ? MakeOp("fill_constant", {}, {own},
                               {{"shape", type.shape}, {"dtype", Code(type.dtype)}}, op.role)
                      : MakeOp("sum", terms, {own}, {}, op.role));
    auto group_id = std::ranges::find(result_.group_ids, owners);
    if (group_id == result_.group_ids.end()) group_id = result_.group_ids.insert(group_id, owners);
    program.ops.push_back(
        MakeOp("c_allreduce_sum", {own}, {total},
               {{"ring_id", kPipelineGroup + (group_id - result_.group_ids.begin())}}, op.role));
  }

  // The stage's own ops with its messages, and all those that have no home.
  Program Candidates(int stage) {
    Program program{.values = source_.values, .state = source_.state};
    for (const Role role : {Role::kForward, Role::kBackward, Role::kOptimize}) {
      const int ahead = role == Role::kForward ? 1 : -1;
      if (role != Role::kOptimize) AddMessage(program.ops, stage, stage - ahead, false);
      for (const Op& op : source_.ops) {
        if (op.role != role) continue;
        const Owners& owners = owners_[Flatten(op.outputs).front()];
        if (!owners.empty() && !Includes(owners, stage)) continue;
        JoinsStages(op) ? AddJoin(program, op, stage) : program.ops.push_back(op);
      }
      if (role != Role::kOptimize) AddMessage(program.ops, stage, stage + ahead, true);
    }
    return program;
  }

  Program ProgramOf(int stage) {
    const Program program = Candidates(stage);
    const auto is_own = [&](ValueId value) {
      return value >= std::ssize(owners_) || Includes(owners_[value], stage);
    };
    Values roots;
    for (const Op& op : program.ops) {
      for (const ValueId value : op.def->name == "send_recv" ? AllInputs(op) : Values())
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
      kept[i] = kept[i] || program.ops[i].def->name == "send_recv";
    Values outputs = source_.outputs;
    std::erase_if(outputs, [&](ValueId output) { return !is_own(output); });
    return Subprogram(program, kept, outputs);
  }

  const Program& source_;
  const OpRegistry& registry_;
  std::vector<Owners> owners_;
  Stages result_;
};

}  // namespace

Stages SplitStages(const Program& program, const OpRegistry& registry, int count) {
  if (count == 1) return {{program}};
  return StageSplit(program, registry, count).Run();
}

}  // namespace shakedown
