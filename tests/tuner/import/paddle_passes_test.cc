// Programs that Paddle's passes made, against the serial training that its executor ran.
// tools/reference/record_paddle_training.py describes the records.

#include <cmath>
#include <future>
#include <nlohmann/json.hpp>

#include "comm/join/join_groups.h"
#include "dataloader/npy.h"
#include "graph/half_float.h"
#include "ops/common/axis.h"
#include "runtime/parallel.h"
#include "tests/support/emulated_gpu.h"
#include "tests/support/runner.h"
#include "tuner/format/context.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

using TensorsByName = std::map<std::string, HostTensor>;

// Run `part` of equal runs, along the axis in which `shape` is smaller than the whole.
HostTensor RunOf(const HostTensor& whole, const Shape& shape, int64_t part) {
  if (shape == whole.type.shape) return whole;
  const auto axis = std::ranges::mismatch(shape, whole.type.shape).in1 - shape.begin();
  HostTensor run({whole.type.dtype, shape});
  const int64_t lines = AroundAxis::Of(shape, axis).outer;
  const int64_t bytes = run.type.bytes() / lines;
  const int64_t parts = whole.type.bytes() / run.type.bytes();
  for (int64_t i = 0; i < lines; ++i) {
    std::copy_n(&whole.bytes.at((i * parts + part % parts) * bytes), bytes, &run.bytes[i * bytes]);
  }
  return run;
}

double Distance(const HostTensor& a, const HostTensor& b) {
  const std::vector<double> first = Numbers(a);
  const std::vector<double> second = Numbers(b);
  double squares = 0;
  for (size_t i = 0; i < first.size(); ++i) squares += std::pow(first[i] - second.at(i), 2);
  return std::sqrt(squares);
}

double Length(const HostTensor& tensor) { return Distance(tensor, HostTensor(tensor.type)); }

struct SerialRun {
  explicit SerialRun(const fs::path& from)
      : folder(from),
        record(nlohmann::json::parse(ReadFile(from / "record.json"))),
        weights(ByParameter("weights.npy")),
        gradients(ByParameter("gradients.npy")) {}

  TensorsByName ByParameter(const char* file) const {
    const NpyFile all(folder / file);
    TensorsByName tensors;
    int64_t first = 0;
    for (const nlohmann::json& parameter : record["parameters"]) {
      HostTensor& tensor = tensors[parameter[0]] = HostTensor({DType::kFloat32, parameter[1]});
      all.Read(first, tensor.type.elements(), tensor.type.dtype, tensor.bytes.data());
      first += tensor.type.elements();
    }
    return tensors;
  }

  HostTensor Batch(const std::string& feed, int64_t step) const {
    const HostTensor all = NpyFile(folder / (feed + ".npy")).ReadAll();
    Shape shape = all.type.shape;
    shape.front() = 1;
    HostTensor batch = RunOf(all, shape, step);
    batch.type.shape.erase(batch.type.shape.begin());
    return batch;
  }

  fs::path folder;
  nlohmann::json record;
  TensorsByName weights;
  TensorsByName gradients;
};

// One rank's programs, with synthetic data.
TrialContext ContextOf(const SerialRun& serial, const std::string& name, int rank) {
  const nlohmann::json& record = serial.record["cases"][name];
  const auto program = [&](const char* kind) {
    return ReadFile(serial.folder / name / fmt::format("{}.{}.desc", kind, rank));
  };
  TrialContext context{.main_program = program("main"),
                       .startup_program = program("startup"),
                       .rank = rank,
                       .world_size = static_cast<int>(record["groups"].size())};
  for (const auto& [group_id, ranks] : record["groups"][rank].items()) {
    context.groups[std::stoll(group_id)] = ranks.get<std::vector<int>>();
  }
  const ProgramDesc main = ParseProgramDesc(context.main_program);
  for (const OpDesc& op : main.blocks[0].ops) {
    const auto out = op.outputs.find("Out");
    if (out != op.outputs.end() && out->second == Strings{record["loss"]})
      context.loss_variable = record["loss"];
  }
  for (const VarDesc& feed : FindFeeds(main, Ops())) {
    TensorType type = serial.Batch(feed.name, 0).type;
    type.shape[0] /= record["merged_steps"].get<int>();
    const int parts = feed.dims[0] < 0 ? 1 : static_cast<int>(type.shape[0] / feed.dims[0]);
    context.dataset.batch_size = type.shape[0];
    context.dataset.fields.push_back({.name = feed.name,
                                      .type = type,
                                      .parts = parts,
                                      .part = rank % parts,
                                      .stream = std::ssize(context.dataset.fields)});
  }
  return context;
}

// A master copy stands for its parameter.
std::string ParameterOf(std::string_view variable) {
  constexpr std::string_view kPrefix = "opt_";
  constexpr std::string_view kSuffix = "_fp32_master_0";
  if (variable.ends_with(kSuffix)) {
    variable.remove_suffix(kSuffix.size());
    // Paddle 3 has no prefix.
    if (variable.starts_with(kPrefix)) variable.remove_prefix(kPrefix.size());
  }
  return std::string(variable);
}

// Trains one rank from the serial run's weights, on its share of the same batches.
class RankTraining : public Observer {
 public:
  RankTraining(const SerialRun& serial, TrialContext context)
      : serial_(serial), context_(std::move(context)) {
    const ProgramDesc startup = ParseProgramDesc(context_.startup_program);
    ImportOptions options{.startup = &startup};
    for (const FieldSpec& field : context_.dataset.fields)
      options.feed_shapes[field.name] = field.LocalType().shape;
    for (const auto& [group_id, ranks] : context_.groups)
      options.group_sizes[group_id] = std::ssize(ranks);
    if (!context_.loss_variable.empty()) options.outputs = {context_.loss_variable};
    main_ = Import(ParseProgramDesc(context_.main_program), Ops(), options);
    startup_ = Import(startup, Ops());
    // What cannot be planned must fail here, and not while another rank waits.
    PlanExecution(startup_, main_, Kernels());
  }

  bool half() const {
    return std::ranges::any_of(
        main_.values, [](const Value& value) { return IsHalfPrecision(value.type.dtype); });
  }

  void Run(const fs::path& rendezvous, int64_t merged_steps) {
    SetThreadCount(1);
    FolderStore store(rendezvous);
    const JoinedGroups groups =
        JoinGroups(context_.groups, context_.rank, context_.world_size, store, false);
    Resources resources;
    for (const auto& [group_id, group] : groups.by_id) resources.Add(group_id, *group);
    Runner runner(main_, {.startup = startup_, .resources = resources});
    for (const auto& [name, place] : runner.plan().layout.places) {
      const auto weight = serial_.weights.find(ParameterOf(name));
      if (weight == serial_.weights.end()) continue;
      runner.SetState(
          name, Downcast(RunOf(weight->second, place.type.shape, context_.rank), place.type.dtype));
    }
    losses.resize(context_.loss_variable.empty() ? 0 : serial_.record["losses"].size());
    for (int64_t step = 0; step < std::ssize(serial_.record["losses"]) * merged_steps; ++step) {
      Tensors feeds;
      for (const FieldSpec& field : context_.dataset.fields) {
        feeds.push_back(RunOf(serial_.Batch(field.name, step / merged_steps),
                              field.LocalType().shape,
                              step % merged_steps * field.parts + field.part));
      }
      runner.Feed(feeds);
      runner.executor().RunStep(step, std::vector<Observer*>(step < merged_steps ? 1 : 0, this));
      if (losses.empty()) continue;
      losses[step / merged_steps] += Numbers(runner.executor().main().Read(main_.outputs[0]))[0] /
                                     static_cast<double>(merged_steps);
    }
  }

  void AfterOp(const BoundProgram& program, const Op& op) override {
    const OpView view(program.program(), op);
    if (!view.Has("ParamOut")) return;
    gradients[ParameterOf(view.NameOf("Param"))] = program.Read(view.Operand("Grad"));
  }

  // Empty in a stage that has no loss.
  std::vector<double> losses;
  // As the first update gets them, of the parameters that this rank updates.
  TensorsByName gradients;

 private:
  const SerialRun& serial_;
  TrialContext context_;
  Program main_;
  Program startup_;
};

void ExpectSerialGradients(const SerialRun& serial, const std::vector<RankTraining>& ranks,
                           double tolerance) {
  double all = 0;
  for (const auto& [name, gradient] : serial.gradients) all = std::hypot(all, Length(gradient));
  tolerance = std::max(tolerance, 10 * serial.record["gradient_drift"].get<double>());
  double widest = 0;
  for (const auto& [name, whole] : serial.gradients) {
    int64_t updated = 0;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      if (!ranks[rank].gradients.contains(name)) continue;
      const HostTensor& ours = ranks[rank].gradients.at(name);
      const HostTensor right = RunOf(whole, ours.type.shape, rank);
      const double gap = Distance(ours, right) / (Length(right) + 1e-4 * all);
      EXPECT_LE(gap, tolerance) << "the gradient of " << name << " on rank " << rank;
      widest = std::max(widest, gap);
      updated += ours.type.elements();
    }
    EXPECT_GE(updated, whole.type.elements()) << name;
  }
  fmt::print("gradients within {:.1e} of {:.1e}", widest, tolerance);
}

void ExpectSerialLosses(const SerialRun& serial, const std::vector<RankTraining>& ranks,
                        double tolerance) {
  for (size_t step = 0; step < serial.record["losses"].size(); ++step) {
    double sum = 0;
    double count = 0;
    for (const RankTraining& rank : ranks) {
      sum += rank.losses.empty() ? 0 : rank.losses[step];
      count += rank.losses.empty() ? 0 : 1;
    }
    const double right = serial.record["losses"][step];
    const double drift = std::abs(serial.record["nudged_losses"][step].get<double>() - right);
    const double gap = std::abs(sum / count - right);
    EXPECT_LE(gap, std::max(tolerance, step == 0 ? 0 : 10 * drift)) << "the loss of step " << step;
    fmt::print("{} {:.1e}", step == 0 ? ", losses within" : "", gap);
  }
}

void ExpectSerialTraining(const SerialRun& serial, const std::string& name) {
  const nlohmann::json& record = serial.record["cases"][name];
  std::vector<RankTraining> ranks;
  ranks.reserve(record["groups"].size());
  for (int rank = 0; rank < std::ssize(record["groups"]); ++rank)
    ranks.emplace_back(serial, ContextOf(serial, name, rank));
  const ScratchFolder rendezvous;
  std::vector<std::future<void>> threads(ranks.size());
  std::ranges::transform(ranks, threads.begin(), [&](RankTraining& rank) {
    return std::async(std::launch::async, &RankTraining::Run, &rank, rendezvous.path(),
                      record["merged_steps"].get<int64_t>());
  });
  for (std::future<void>& thread : threads) thread.get();

  const double tolerance = ranks[0].half() ? 5e-2 : 1e-4;
  fmt::print("Paddle {}, {}: ", serial.record["paddle"].get<std::string>(), name);
  ExpectSerialGradients(serial, ranks, tolerance);
  ExpectSerialLosses(serial, ranks, tolerance);
  fmt::print("\n");
}

TEST(PaddlePasses, GiveTheGradientsAndLossesOfPaddlesSerialRun) {
  for (const char* version : {"paddle_training/paddle2", "paddle_training/paddle3"}) {
    int compared = 0;
    for (const fs::directory_entry& folder : fs::directory_iterator(RecordFile(version))) {
      const SerialRun serial(folder.path());
      for (const auto& [name, record] : serial.record["cases"].items()) {
        SCOPED_TRACE((folder.path() / name).string());
        try {
          ExpectSerialTraining(serial, name);
          ++compared;
        } catch (const Error& error) {
          ADD_FAILURE() << error.what();
        }
      }
    }
    EXPECT_GT(compared, 0);
  }
}

using EmulatedPasses = EmulatedGpuTest;

TEST_F(EmulatedPasses, GiveTheCpusLosses) {
  for (const auto& [family, name, tolerance] :
       {std::tuple("mlp-adamw-clip", "mlp-all", 1e-5),
        std::tuple("mlp-adamw", "mlp-amp-o2-gpu", 1e-2),
        std::tuple("mlp-adamw", "mlp-sharding2-buckets", 1e-5),
        std::tuple("gpt-adamw", "gpt-tp", 1e-5)}) {
    const SerialRun serial(TestFile("data/paddle_training/paddle2") / family);
    fs::create_directory(Path(name));
    for (const int rank : {0, 1}) {
      WriteFileAtomically(Path(name) / ContextFileName(rank),
                          Serialize(ContextOf(serial, name, rank)));
    }
    const std::string flags = std::string(name) + " --profile_start_step 1 --profile_end_step 6";
    const TrialResult cpu = Replay(flags + " --device cpu");
    const TrialResult gpu = Replay(flags + " --device cuda");
    ASSERT_TRUE(Succeeded(cpu)) << name;
    ASSERT_TRUE(Succeeded(gpu)) << name;
    ASSERT_EQ(cpu.losses.size(), 6U) << name;
    EXPECT_TRUE(Close(gpu.losses, cpu.losses, tolerance, 0)) << name;
  }
}

}  // namespace
}  // namespace shakedown
