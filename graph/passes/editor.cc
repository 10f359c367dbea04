#include "graph/passes/editor.h"

#include <algorithm>
#include <utility>

namespace shakedown {

Editor::Editor(Program& program, const OpRegistry& registry, std::vector<bool> kept)
    : program_(program),
      registry_(registry),
      chains_(program),
      kept_(std::move(kept)),
      roots_(kept_) {
  for (const Op& op : program.ops) {
    const Values outputs = Flatten(op.outputs);
    const auto is_end = [&](ValueId value) {
      return chains_.Users(value).empty() && !program.values[value].contents;
    };
    if (!outputs.empty() && std::ranges::all_of(outputs, is_end)) roots_[outputs[0]] = true;
  }
  live_ = LiveOps();
}

std::vector<bool> Editor::LiveOps() const {
  std::vector<bool> needed = roots_;
  needed.resize(program_.values.size());
  std::vector<bool> live(program_.ops.size());
  for (auto i = std::ssize(program_.ops) - 1; i >= 0; --i) {
    const Op& op = program_.ops[i];
    live[i] = op.Is(Trait::kCollective) || op.Is(Trait::kDataSource) || IsConditional(op) ||
              std::ranges::any_of(Flatten(op.outputs), [&](ValueId out) { return needed[out]; });
    for (const ValueId input : live[i] ? AllInputs(op) : Values()) needed[input] = true;
  }
  return live;
}

std::vector<const Op*> Editor::Users(ValueId value) const {
  std::vector<const Op*> users = chains_.Users(value);
  std::erase_if(users, [&](const Op* op) { return !live_[op - program_.ops.data()]; });
  return users;
}

const Op* Editor::SoleUser(ValueId value) const {
  const std::vector<const Op*> users = Users(value);
  return users.size() == 1 && !kept_[value] ? users[0] : nullptr;
}

Builder& Editor::Before(const Op& anchor) {
  if (!builder_) builder_.emplace(registry_, Program{.values = program_.values});
  runs_.emplace_back(builder_->program().ops.size(), &anchor - program_.ops.data());
  builder_->Follow(anchor);
  return *builder_;
}

void Editor::Replace(ValueId old, ValueId replacement) {
  if (replacement < std::ssize(program_.values) || replaced_.contains(replacement))
    replacement = builder_->Emit("assign", {{"X", replacement}});
  replaced_[replacement] = old;
}

void Editor::Finish() {
  if (replaced_.empty()) return;
  Program added = std::move(*builder_).FinishUnverified();
  std::vector<std::vector<Op>> before(program_.ops.size());
  runs_.emplace_back(added.ops.size(), 0);
  for (size_t run = 0; run + 1 < runs_.size(); ++run) {
    for (size_t i = runs_[run].first; i < runs_[run + 1].first; ++i) {
      RenumberValues(added.ops[i], [&](ValueId& value) {
        if (const auto found = replaced_.find(value); found != replaced_.end())
          value = found->second;
      });
      before[runs_[run].second].push_back(std::move(added.ops[i]));
    }
  }
  // An old op may have other results that are still needed. It writes the replaced one to the value
  // that its replacement has given up.
  for (const auto& [spare, old] : replaced_) {
    for (Values& slot : program_.ops[chains_.Producer(old) - program_.ops.data()].outputs)
      std::ranges::replace(slot, old, spare);
  }
  program_.values = std::move(added.values);
  for (size_t i = 0; Op & op : std::exchange(program_.ops, {})) {
    std::ranges::move(before[i++], std::back_inserter(program_.ops));
    program_.ops.push_back(std::move(op));
  }
  const std::vector<bool> live = LiveOps();
  for (size_t i = 0; Op & op : std::exchange(program_.ops, {})) {
    if (live[i++]) program_.ops.push_back(std::move(op));
  }
}

}  // namespace shakedown
