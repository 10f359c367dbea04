#include "ops/cudnn/cudnn_launch.h"

#include <cudnn.h>

#include <algorithm>

#include "ops/common/cuda/fallback.h"
#include "ops/cudnn/cudnn_engines.h"
#include "ops/cudnn/cudnn_status.h"
#include "ops/cudnn/cudnn_version.h"
#include "runtime/cuda/autotuner.h"

namespace shakedown::cuda {
namespace {

using Addresses = std::vector<std::byte*>;

// Building an engine can take seconds, and the heuristics seldom put the best one further down.
constexpr size_t kMostTimed = 4;

// Builds the first `count` engines that can do the call. One that fails is passed over, as the next
// may do without what it lacks, but its error stands if none is left.
std::vector<CudnnEngine> BuildFirst(std::vector<CudnnEngine> engines, const CudnnCall& call,
                                    size_t count) {
  std::vector<CudnnEngine> built;
  std::exception_ptr failure;
  for (CudnnEngine& engine : engines) {
    try {
      if (Build(engine, call.workspace_bytes)) built.push_back(std::move(engine));
    } catch (const Error& error) {
      if (error.type() == ErrorType::kResourceExhausted) throw;
      if (!failure) failure = std::current_exception();
    }
    if (built.size() == count) break;
  }
  if (built.empty() && failure) std::rethrow_exception(failure);
  return built;
}

// A GPU's handle, and the engines that have been chosen for it.
class Cudnn {
 public:
  explicit Cudnn(Gpu& gpu)
      : gpu_(gpu),
        target_{.sm_version = gpu.properties().major * 10 + gpu.properties().minor,
                .tf32 = gpu.options().tf32} {
    cudnnHandle_t handle = nullptr;
    if (!CudnnSupports(cudnnCreate(&handle), "starting")) return;
    target_.handle = std::shared_ptr<cudnnContext>(handle, cudnnDestroy);
    // The handle makes streams of its own to match, which is better done outside a capture.
    CheckCudnn(cudnnSetStream(handle, gpu.stream()), "selecting a stream");
  }

  Launch Bind(const Binding& op, const CudnnCall& call, const Addresses& addresses) {
    const Choice& choice = ChoiceFor(op, call, op.tunes() ? &addresses : nullptr);
    return choice.engine ? LaunchOf(*choice.engine, op, addresses)
                         : RefusedBy("cuDNN", op, choice.refusal);
  }

  std::string Refusal(const Binding& op, const CudnnCall& call) {
    return ChoiceFor(op, call, nullptr).refusal;
  }

 private:
  struct Choice {
    std::optional<CudnnEngine> engine;
    // It was neither timed nor launched, so an op that tunes chooses again.
    bool provisional = false;
    // Why there is no engine.
    std::string refusal;
  };

  // Engines are timed on the tensors at `timed_on`, unless that is null.
  const Choice& ChoiceFor(const Binding& op, const CudnnCall& call, const Addresses* timed_on) {
    const std::string problem =
        fmt::format("cuDNN {} {} within {} bytes{}", CudnnVersion(), ToString(call.problem),
                    call.workspace_bytes, target_.tf32 ? " with TF32" : "");
    auto found = choices_.find(problem);
    if (found == choices_.end() || (timed_on != nullptr && found->second.provisional)) {
      found = choices_.insert_or_assign(problem, Choose(op, call, problem, timed_on)).first;
    }
    return found->second;
  }

  Choice Choose(const Binding& op, const CudnnCall& call, const std::string& problem,
                const Addresses* timed_on) {
    if (!target_.handle) return {.refusal = "it does not support this GPU"};
    std::string said;
    std::vector<CudnnEngine> engines = EnginesFor(call.problem, target_, &said);
    if (engines.empty()) {
      return {.refusal = fmt::format("it has no deterministic engine for {}{}{}",
                                     ToString(call.problem), said.empty() ? "" : ": ", said)};
    }
    auto& tuner = gpu_.Shared<Autotuner>();
    const std::optional<std::string> name = tuner.Recall(problem);
    const auto known = std::ranges::find(engines, name, &CudnnEngine::name);
    const bool remembered = known != engines.end();
    if (remembered) std::rotate(engines.begin(), known, known + 1);

    const bool times = timed_on != nullptr && !remembered;
    const auto built = BuildFirst(std::move(engines), call, times ? kMostTimed : 1);
    if (built.empty()) {
      return {.refusal = fmt::format("no engine for {} builds within {} bytes of workspace",
                                     ToString(call.problem), call.workspace_bytes)};
    }
    if (timed_on == nullptr) return {.engine = built.front(), .provisional = true};
    std::vector<Autotuner::Candidate> candidates;
    candidates.reserve(built.size());
    for (const CudnnEngine& engine : built) {
      candidates.push_back({engine.name, LaunchOf(engine, op, *timed_on)});
    }
    return {.engine = built[tuner.Choose(problem, candidates, {&op, 1})]};
  }

  // The launch keeps the engine, and with it the scalars that the pack points to. They are
  // constants, so a captured graph's copies of them never go stale.
  Launch LaunchOf(const CudnnEngine& engine, const Binding& op, const Addresses& tensors) const {
    return [&gpu = gpu_, engine, pack = PackAddresses(engine, tensors, op.Workspace<std::byte>())] {
      auto* const handle = static_cast<cudnnHandle_t>(engine.handle.get());
      CheckCudnn(cudnnSetStream(handle, gpu.stream()), "selecting a stream");
      CheckCudnn(cudnnBackendExecute(handle, engine.plan.get(), pack.get()), "launching a plan");
    };
  }

  Gpu& gpu_;
  CudnnTarget target_;
  std::map<std::string, Choice> choices_;
};

}  // namespace

Launch BindCudnn(const Binding& op, const CudnnCall& call, std::vector<std::byte*> addresses) {
  Gpu& gpu = Gpu::Of(op);
  if (gpu.options().plain_kernels) return TurnedOff("cuDNN", op);
  for (const std::string& slot : call.slots) addresses.push_back(op.Data<std::byte>(slot));
  return gpu.Shared<Cudnn>().Bind(op, call, addresses);
}

std::string CudnnRefusal(const Binding& op, const CudnnCall& call) {
  return Gpu::Of(op).Shared<Cudnn>().Refusal(op, call);
}

}  // namespace shakedown::cuda
