#include "tuner/import/ir_programs.h"

#include <algorithm>
#include <future>
#include <set>
#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"
#include "graph/verifier.h"

namespace shakedown {

namespace {

Program ForwardOps(const Program& program) {
  std::vector<bool> forward;
  for (const Op& op : program.ops) forward.push_back(op.role == Role::kForward);
  return Subprogram(program, forward, program.outputs);
}

// Infers every type again if a feed has another shape now.
Program WithFeedShapes(Program program, const OpRegistry& registry,
                       const std::map<std::string, Shape>& shapes) {
  const auto type_of = [&](ValueId feed) {
    const auto given = shapes.find(program.name(feed));
    return given == shapes.end() ? program.type(feed)
                                 : TensorType{program.type(feed).dtype, given->second};
  };
  if (std::ranges::all_of(program.feeds,
                          [&](ValueId feed) { return type_of(feed) == program.type(feed); }))
    return program;
  Rewriter rewriter(registry, program);
  for (const ValueId feed : program.feeds)
    rewriter.Replace(feed, rewriter.builder().Feed(program.name(feed), type_of(feed)));
  Program result = rewriter.Run([&](const Op& op) { rewriter.Copy(op); });
  Verify(result);
  return result;
}

class IrPrograms : public SavedPrograms {
 public:
  explicit IrPrograms(const TrialContext& context) {
    Within("the startup program", [&] { startup_.emplace(context.startup_program); });
    Within("the main program", [&] { main_.emplace(context.main_program); });
  }

  Strings UnsupportedOps(const OpRegistry& registry) const override {
    std::set<std::string> unknown;
    for (const Strings& types : {startup_->OpTypes(), main_->OpTypes()}) {
      for (const std::string& type : types) {
        if (registry.Find(type) == nullptr && type != ConditionalDef().name) unknown.insert(type);
      }
    }
    return {unknown.begin(), unknown.end()};
  }

  std::vector<DeclaredVariable> Variables() const override { return main_->Variables(); }

  std::pair<std::string, std::string> Listings() const override {
    return {Join(startup_->OpTypes(), "\n") + "\n", Join(main_->OpTypes(), "\n") + "\n"};
  }

  ProgramPair Import(const OpRegistry& registry, const ImportRequest& request) const override {
    auto startup = std::async(std::launch::async, [&] {
      return Within("the startup program", [&] { return startup_->Load(registry); });
    });
    Program main = Within("the main program", [&] {
      Program program = main_->Load(registry);
      if (!request.loss.empty() &&
          (program.outputs.empty() || program.name(program.outputs.back()) != request.loss))
        Fail(ErrorType::kNotFound, "its last output is not the loss {}", request.loss);
      // The other ops of a whole step hold the sizes that it was packed with.
      if (!request.forward_only) return program;
      return WithFeedShapes(ForwardOps(program), registry, request.feed_shapes);
    });
    return {startup.get(), std::move(main)};
  }

  // The IR stores `stop_gradient` on every frozen value.
  void MarkFrozen(Program& /*forward*/) const override {}

 private:
  std::optional<StoredProgram> startup_;
  std::optional<StoredProgram> main_;
};

}  // namespace

std::unique_ptr<SavedPrograms> OpenIrPrograms(const TrialContext& context) {
  return std::make_unique<IrPrograms>(context);
}

}  // namespace shakedown
