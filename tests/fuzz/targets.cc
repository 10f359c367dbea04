#include "tests/fuzz/targets.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/strings.h"
#include "comm/lone_group.h"
#include "dataloader/batch_queue.h"
#include "dataloader/npy.h"
#include "graph/text_form.h"
#include "ops/op_table.h"
#include "ops/reader/read.h"
#include "ops/registries.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/executor.h"
#include "tests/fuzz/zip_bytes.h"
#include "tuner/import/hugging_face/safetensors.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/import.h"
#include "tuner/import/paddle/paddle_context.h"
#include "tuner/import/paddle/pickled_weights.h"
#include "tuner/import/paddle/pir_translation.h"
#include "tuner/import/paddle/weight_file.h"
#include "tuner/import/torch/import_archive.h"
#include "tuner/parallel/strategy.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

// Larger plans are made but not bound, as under --memory_limit.
constexpr int64_t kMostArenaBytes = 4 << 20;
constexpr double kMostFlops = 2e7;

struct Tables {
  OpRegistry ops = AllOps();
  KernelRegistry kernels = CpuKernels();
  std::vector<OpRow> rows = OpTable();
};

const Tables& Known() {
  static const Tables tables;
  return tables;
}

// AddressSanitizer guards the ends of heap memory only.
class HeapDevice : public CpuDevice {
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override {
    void* const arena = std::aligned_alloc(kArenaAlignment, RoundUp(bytes, kArenaAlignment));
    return {static_cast<std::byte*>(arena), std::free};
  }
};

template <typename Read>
void AsFile(std::string_view bytes, const Read& read) {
  const Descriptor file(memfd_create("input", MFD_CLOEXEC));
  file.Write(bytes, "the input");
  read(fs::path(fmt::format("/proc/self/fd/{}", file.number())));
}

void Context(std::string_view input) {
  const TrialContext context = ParseContext(input);
  LoadedTrial trial = LoadPrograms(*OpenPrograms(context), context, Known().ops);
  const ExecutionPlan plan =
      PlanExecution(std::move(trial.startup), std::move(trial.main), Known().kernels);
  Dataset dataset(trial.dataset, "/nonexistent", context.seed);
  if (plan.memory.total + plan.memory.on_host > kMostArenaBytes) return;
  HeapDevice device;
  Resources resources;
  BatchQueue queue(std::move(dataset), 1);
  resources.Add(kReaderQueue, queue);
  std::vector<std::unique_ptr<ProcessGroup>> groups;
  for (const auto& [group_id, members] : context.groups) {
    const auto own = std::ranges::find(members, context.rank);
    if (own == members.end()) continue;
    groups.push_back(MakeLoneGroup(static_cast<int>(own - members.begin()),
                                   static_cast<int>(members.size()), device));
    resources.Add(group_id, *groups.back());
  }
  const Executor bound(plan, device, resources, context.seed);
}

void Weights(std::string_view input) {
  for (const WeightRecord& record : ParseWeights(input)) {
    if (record.type.bytes() != std::ssize(record.data)) throw std::logic_error("a wrong size");
  }
}

// It plans the program too, with 2 for each dynamic size.
void Pir(std::string_view input) {
  const ProgramDesc desc = TranslatePir(ParsePir(input));
  ImportOptions options;
  for (VarDesc& feed : FindFeeds(desc, Known().ops)) {
    std::ranges::replace(feed.dims, -1, 2);
    options.feed_shapes[feed.name] = feed.dims;
  }
  PlanExecution({}, Import(desc, Known().ops, options), Known().kernels);
}

void PickledWeights(std::string_view input) {
  std::deque<std::string> copies;
  for (const auto& [name, record] : ParsePickledWeights(input, copies)) {
    if (record.type.bytes() != std::ssize(record.data)) throw std::logic_error("a wrong size");
  }
}

void Npy(std::string_view input) {
  AsFile(input, [](const fs::path& path) {
    const NpyFile file(path);
    const TensorType type = file.ReadAll().type;
    std::vector<std::byte> narrow(4 * type.elements() + 1);
    file.Read(0, type.elements(), IsFloat(type.dtype) ? DType::kFloat32 : DType::kInt32,
              narrow.data());
  });
}

void Safetensors(std::string_view input) {
  AsFile(input, [](const fs::path& path) {
    for (const auto& [name, tensor] : OpenSafetensors(path)) tensor.CheckedFloatType();
  });
}

void Text(std::string_view input) { ToText(ParseText(input, Known().ops)); }

void StrategyText(std::string_view input) {
  const Strategy strategy = ParseStrategy(input);
  if (ToString(ParseStrategy(ToString(strategy))) != ToString(strategy))
    throw std::logic_error("a strategy does not read back");
}

class Choices {
 public:
  explicit Choices(std::string_view bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  size_t Below(size_t count) {
    const size_t low = Byte();
    return (count > 256 ? low + 256 * Byte() : low) % count;
  }

  // Mostly small, or else beside a power of two.
  int64_t Integer() {
    const auto small = static_cast<int64_t>(Byte()) - 64;
    if (small < 128) return small % 13;
    const auto near = static_cast<int64_t>((uint64_t{1} << (small - 128)) + Below(3) - 1);
    return Below(2) == 0 ? near : ~near;
  }

  double Real() {
    constexpr std::array kSpecial = {0.5, -0.5, 1e-30, 1e30, -1e300, HUGE_VAL, -HUGE_VAL, 0.999999};
    const size_t kind = Below(2 * kSpecial.size());
    return kind < kSpecial.size()    ? kSpecial.at(kind)
           : kind == kSpecial.size() ? std::nan("")
                                     : static_cast<double>(Integer());
  }

  std::string Word() {
    const Strings words = Split(
        ",NHWC,NCHW,NDHWC,SAME,VALID,avg,max,nearest,bilinear,reflect,"
        "replicate,circular,mean,sum,none,add,mul,upscale_in_train,1e99",
        ',');
    return words[Below(words.size())];
  }

  void Change(bool& flag) { flag = Below(2) == 0; }
  void Change(int64_t& number) { number = Integer(); }
  void Change(double& number) { number = Real(); }
  void Change(std::string& word) { word = Word(); }
  void Change(Constant& constant) {
    constant = Constant(HostTensor(
        {Below(2) == 0 ? DType::kFloat32 : DType::kInt64, {1 + static_cast<int64_t>(Below(8))}}));
  }
  template <typename Element>
  void Change(std::vector<Element>& list) {
    if (list.empty() || Below(3) == 0) list.resize(Below(11));
    if (!list.empty()) Change(list[Below(list.size())]);
  }

 private:
  size_t Byte() {
    if (bytes_.empty()) return 0;
    return static_cast<unsigned char>(std::exchange(bytes_, bytes_.substr(1)).front());
  }

  std::string_view bytes_;
};

void RunOnce(const FedProgram& fed) {
  const ExecutionPlan plan = PlanExecution({}, fed.program, Known().kernels);
  double flops = 0;
  ForEachOp(plan.main.program.ops, [&](const Op& op) {
    flops += CostOf({plan.main.program, op}).flops;
  });
  if (plan.memory.total > kMostArenaBytes || flops > kMostFlops) return;
  HeapDevice device;
  const Resources none;
  Executor executor(plan, device, none, 0);
  for (size_t i = 0; i < fed.feeds.size(); ++i)
    executor.main().Write(plan.main.program.feeds[i], fed.feeds[i]);
  executor.RunStep(0);
}

// A row of the op table with other attributes. Whatever its definition accepts must run safely,
// and so must its gradient.
void OpAttributes(std::string_view input) {
  Choices choices(input);
  OpRow row = Known().rows[choices.Below(Known().rows.size())];
  const Program usual = row.Build(Known().ops);
  const OpView op(usual, usual.ops.back());
  Attributes attributes = op.op().def->defaults;
  for (const auto& [name, value] : op.op().attributes) attributes[name] = value;
  Attributes changed;
  while (!choices.empty() && !attributes.empty()) {
    auto& [name, value] =
        *std::next(attributes.begin(), static_cast<int64_t>(choices.Below(attributes.size())));
    std::visit([&](auto& alternative) { choices.Change(alternative); }, value);
    changed[name] = value;
  }
  Strings settings;
  for (const auto& [name, value] : changed) settings.push_back(name + "=" + ToString(value));
  if (std::getenv("SHAKEDOWN_FUZZ_SHOW") != nullptr)
    fmt::print(stderr, "{} with {}\n", row.text, Join(settings));
  const Program program = row.Build(Known().ops, Join(settings));
  for (const ValueId output : program.outputs) {
    if (program.type(output).bytes() > kMostArenaBytes) return;
  }
  const FedProgram forward{program, row.Inputs()};
  RunOnce(forward);
  if (const Differentiated gradient(Known().ops, forward); gradient.exists()) RunOnce(gradient);
}

void Archive(std::string_view input) {
  AsFile(input, [](const fs::path& path) {
    for (const auto& [name, tensor] : ImportArchive(path, {}, Known().ops).weights) tensor.make();
  });
}

// A graph for each node of the recorded archive of all ops, with its arguments as the inputs.
std::vector<SortedJson> GraphsOfOneNode() {
  const SortedJson all = SortedJson::parse(
      ReadZip(fs::path(SHAKEDOWN_TEST_DATA) / "archives/ops.pt2").at("ops/models/model.json"));
  const SortedJson& graph = all["graph_module"]["graph"];
  std::map<std::string, SortedJson> by_signature;
  for (const SortedJson& node : graph["nodes"]) {
    const std::string target = node["target"];
    if (!target.starts_with("torch.ops.aten.") || node["outputs"].empty() ||
        !node["outputs"][0].contains("as_tensor"))
      continue;
    const auto [entry, is_new] =
        by_signature.try_emplace(fmt::format("{} {}", target, node["inputs"].size()));
    if (!is_new) continue;
    SortedJson& module = entry->second;
    module["graph"] = {{"inputs", SortedJson::array()},
                       {"outputs", SortedJson::array()},
                       {"nodes", SortedJson::array({node})}};
    module["signature"]["output_specs"][0]["user_output"]["arg"] = node["outputs"][0];
    const SortedJson leaves = node.flatten();
    for (const auto& [place, name] : leaves.items()) {
      if (place.find("tensor") == std::string::npos || !name.is_string() ||
          !graph["tensor_values"].contains(name))
        continue;
      module["graph"]["tensor_values"][name] = graph["tensor_values"][name];
      if (place.starts_with("/inputs"))
        module["signature"]["input_specs"]
            .emplace_back()["user_input"]["arg"]["as_tensor"]["name"] = name;
    }
  }
  std::vector<SortedJson> modules;
  modules.reserve(by_signature.size());
  for (auto& entry : by_signature) modules.push_back(std::move(entry.second));
  return modules;
}

// Changes the numbers in such a graph: arguments, sizes, strides and data types.
void AtenArguments(std::string_view input) {
  static const std::vector<SortedJson> modules = GraphsOfOneNode();
  Choices choices(input);
  SortedJson module = modules[choices.Below(modules.size())];
  const SortedJson leaves = module.flatten();
  Strings numbers;
  for (const auto& [place, value] : leaves.items()) {
    if ((value.is_number() || value.is_boolean()) && !place.ends_with("/kind"))
      numbers.push_back(place);
  }
  while (!choices.empty()) {
    SortedJson& number = module[SortedJson::json_pointer(numbers[choices.Below(numbers.size())])];
    number = number.is_boolean()        ? SortedJson(number == false)
             : number.is_number_float() ? SortedJson(choices.Real())
                                        : SortedJson(choices.Integer());
  }
  const SortedJson model = {{"graph_module", module},
                            {"range_constraints", SortedJson::object()},
                            {"schema_version", {{"major", 8}}}};
  if (std::getenv("SHAKEDOWN_FUZZ_SHOW") != nullptr) fmt::print(stderr, "{}\n", model.dump());
  AsFile("", [&](const fs::path& path) {
    WriteZip(path, {{"a/byteorder", "little"},
                    {"a/models/model.json", model.dump()},
                    {"a/data/weights/model_weights_config.json", R"({"config": {}})"},
                    {"a/data/constants/model_constants_config.json", R"({"config": {}})"}});
    ImportArchive(path, {}, Known().ops);
  });
}

std::string ContextOf(const Program& program, bool as_ir) {
  TrialContext context{.main_program = as_ir ? Serialize(program) : Serialize(Export(program)),
                       .program_format = as_ir ? ProgramFormat::kIr : ProgramFormat::kProgramDesc};
  for (const ValueId feed : program.feeds)
    context.dataset.fields.push_back({program.name(feed), program.type(feed)});
  return Serialize(context);
}

std::string Sample(const char* name) { return ReadFile(fs::path(SHAKEDOWN_TEST_DATA) / name); }

}  // namespace

const std::map<std::string, FuzzTarget, std::less<>>& FuzzTargets() {
  static const std::map<std::string, FuzzTarget, std::less<>> targets = {
      {"archive", Archive},
      {"aten", AtenArguments},
      {"attributes", OpAttributes},
      {"context", Context},
      {"npy", Npy},
      {"pir", Pir},
      {"pdparams", PickledWeights},
      {"pickle", [](std::string_view input) { ParsePaddleContext(input); }},
      {"safetensors", Safetensors},
      {"strategy", StrategyText},
      {"text", Text},
      {"weights", Weights}};
  return targets;
}

bool Feed(FuzzTarget target, std::string_view input) {
  try {
    target(input);
    return true;
  } catch (const Error& error) {
    // That class is for our own faults.
    if (error.type() == ErrorType::kFatal) throw;
    return false;
  }
}

Strings SeedsOf(std::string_view target) {
  const HostTensor tensor = RandomTensor({DType::kFloat32, {2, 3}}, 0);
  if (target == "weights") return {SerializeWeight(tensor) + SerializeWeight(tensor)};
  if (target == "npy")
    return {SerializeNpy(tensor), SerializeNpy(RandomTensor({DType::kInt64, {4}}, 0))};
  if (target == "pickle") return {Sample("paddle_tuner/3/mlp-dp/profile_ctx.0")};
  if (target == "pdparams") return {Sample("pir_training/resnet/main_program.pdparams")};
  if (target == "pir") {
    return {Sample("pir_training/resnet/main_program.json"),
            Sample("pir_training/resnet/startup_program.json"), Sample("pir/while.json"),
            Sample("pir/proposals.json")};
  }
  if (target == "strategy") {
    return {"dp=2,tp=8,tp_mode=2.5d,tp_depth=2,pp=2,micro_batch=1",
            "dp=4,zero=3,offload=all,recompute=full,precision=bf16"};
  }
  if (target == "safetensors") {
    const std::string header = R"({"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}})";
    return {static_cast<char>(header.size()) + std::string(7, '\0') + header + "12345678"};
  }

  if (target == "archive")
    return {Sample("archives/batch_norm.pt2"), Sample("archives/no_loss.pt2")};

  Strings seeds;
  if (target == "aten") {
    for (int i = 0; i < 400; ++i)
      seeds.push_back({static_cast<char>(i), static_cast<char>(i / 256)});
    return seeds;
  }
  if (target == "context")
    seeds = {Sample("v2/trial/profile_ctx.1"), Sample("v2/pipeline/profile_ctx.0")};
  if (target == "text") {
    seeds = {R"(param %w: f32[4]  state %on: bool[1]
      if %on { scale(X=%w) {scale=0.5} -> (Out=%half) @optimize  yield [%half] } else [%w] -> [%w#1]
      store %w#1)"};
  }
  for (size_t i = 0; i < Known().rows.size(); ++i) {
    const OpRow& row = Known().rows[i];
    if (row.must_be_refused) continue;
    const Program program = row.Build(Known().ops);
    seeds.push_back(target == "text" ? ToText(program)
                    : target == "context"
                        ? ContextOf(program, i % 2 == 0)
                        : std::string{static_cast<char>(i), static_cast<char>(i / 256)});
  }
  return seeds;
}

}  // namespace shakedown
