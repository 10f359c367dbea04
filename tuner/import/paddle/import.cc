#include "tuner/import/paddle/import.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/strings.h"
#include "tuner/import/paddle/importer.h"

namespace shakedown {

Strings UnsupportedOps(const ProgramDesc& desc, const OpRegistry& registry) {
  const Strings control_flow = ProgramImporter::ControlFlowOps();
  const auto is_rewritten = [](const std::string& type) {
    return FindImportRule(type) != nullptr || PaddleLowerings::All().Has(type);
  };
  std::set<std::string> types;
  for (const OpDesc* op : ReachableOps(desc)) {
    const std::string forward = ForwardTypeOf(*op);
    const OpDef* const differentiated = registry.Find(forward);
    const bool known = registry.Find(op->type) != nullptr || is_rewritten(op->type) ||
                       op->type == "fetch" || op->type == kCoalesceTensor ||
                       IsDropped(*op, registry) || std::ranges::count(control_flow, op->type) > 0 ||
                       (differentiated != nullptr && differentiated->gradient) ||
                       (desc.is_pir ? is_rewritten(forward) : PaddleLowerings::All().Has(forward));
    if (!known) types.insert(op->type);
  }
  return {types.begin(), types.end()};
}

Strings LoweredOps() {
  Strings types = PaddleLowerings::All().Names();
  std::ranges::copy(ProgramImporter::ControlFlowOps(), std::back_inserter(types));
  std::ranges::sort(types);
  return types;
}

std::vector<VarDesc> FindFeeds(const ProgramDesc& desc, const OpRegistry& registry) {
  std::unordered_map<std::string_view, const VarDesc*> undecided;
  for (const VarDesc& var : desc.blocks.front().vars) {
    if (var.dtype && !var.persistable) undecided[var.name] = &var;
  }
  std::vector<VarDesc> feeds;
  const std::vector<OpDesc>& outermost = desc.blocks.front().ops;
  for (size_t next = 0; const OpDesc* op : ReachableOps(desc)) {
    const bool always_runs = next < outermost.size() && op == &outermost[next];
    if (always_runs) ++next;
    if (IsDropped(*op, registry)) continue;
    for (const auto& [slot, names] : op->inputs) {
      // What a block reads and writes is decided by its own ops, which follow.
      if ((op->sub_block && !slot.starts_with("Cond")) || !ReadsItsInputs(*op)) continue;
      for (const std::string& name : names) {
        if (auto read = undecided.extract(name)) feeds.push_back(*read.mapped());
      }
    }
    if (op->sub_block) continue;
    for (const auto& [slot, names] : op->outputs) {
      for (const std::string& name : names) {
        // An input keeps its value if the block that overwrites it is skipped.
        auto written = undecided.extract(name);
        if (written && !always_runs && written.mapped()->is_data)
          feeds.push_back(*written.mapped());
      }
    }
  }
  return feeds;
}

std::string FindLoss(const ProgramDesc& desc) {
  if (desc.is_pir) return desc.pir_loss;
  for (const OpDesc& op : desc.blocks.front().ops) {
    const auto out = op.outputs.find("Out");
    if (RoleBits(op) == kRoleLoss && out != op.outputs.end()) return out->second.front();
  }
  return "";
}

Program Import(const ProgramDesc& desc, const OpRegistry& registry, const ImportOptions& options) {
  if (const Strings unsupported = UnsupportedOps(desc, registry); !unsupported.empty()) {
    Fail(ErrorType::kUnimplemented, "unsupported ops: {}", Join(unsupported));
  }
  return ProgramImporter(desc, registry, options).Run();
}

}  // namespace shakedown
