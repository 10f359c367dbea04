#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "graph/builder.h"
#include "ops/common/axis.h"
#include "runtime/parallel.h"
#include "tests/support/allocations.h"
#include "tests/support/assertions.h"
#include "tests/support/recorded_outputs.h"
#include "tests/support/runner.h"
#include "tuner/import/paddle/export.h"
#include "tuner/import/paddle/import.h"

namespace shakedown {
namespace {

// Runs `check` on each row that can run alone.
void ForEachRow(const std::function<void(const OpRow&, const Program&, const OpView&)>& check) {
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused) continue;
    SCOPED_TRACE(row.text);
    try {
      const Program program = row.Build(Ops());
      const OpView op(program, program.ops.back());
      if (!op.Is(Trait::kCollective) && op.def().name != "read") check(row, program, op);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

double Norm(const std::vector<double>& numbers) {
  double squares = 0;
  for (const double number : numbers) squares += number * number;
  return std::sqrt(squares);
}

// As fingerprint() in tools/reference/record_paddle.py: some elements, then two weighted sums.
testing::AssertionResult MatchesFingerprint(const HostTensor& tensor,
                                            const nlohmann::json& record) {
  const std::map<std::string, DType> dtypes = {{"float32", DType::kFloat32},
                                               {"float64", DType::kFloat64},
                                               {"int32", DType::kInt32},
                                               {"int64", DType::kInt64},
                                               {"bool", DType::kBool}};
  const TensorType type{dtypes.at(record["dtype"]), record["shape"].get<Shape>()};
  if (type != tensor.type) {
    return testing::AssertionFailure()
           << "Paddle gives " << ToString(type) << ", not " << ToString(tensor.type);
  }
  const std::vector<double> numbers = Numbers(tensor);
  const size_t count = std::min<size_t>(numbers.size(), 8);
  std::vector<double> samples(count);
  for (size_t i = 0; i < count; ++i) samples[i] = numbers[i * numbers.size() / count];
  std::vector<double> sums(2);
  for (size_t i = 0; i < numbers.size(); ++i) {
    sums[0] += numbers[i] * std::cos(i);
    sums[1] += numbers[i] * std::cos(2.3 * static_cast<double>(i));
  }
  const std::vector<double> recorded = record["values"];
  const double norm = Norm(numbers);
  const double tolerance = IsFloat(type.dtype) ? 1e-5 : 0;
  EXPECT_TRUE(Close(samples, {recorded.begin(), recorded.end() - 2}, tolerance,
                    norm / std::sqrt(numbers.size())));
  return Close(sums, {recorded.end() - 2, recorded.end()}, 1e-5, norm);
}

TEST(OpTable, ValuesMatchPaddle) {
  const auto record = nlohmann::json::parse(ReadFile(RecordFile("paddle_op_outputs.json")))["rows"];
  ForEachInstructionSet([&](const std::string& name, const KernelRegistry& kernels) {
    SCOPED_TRACE(name);
    ForEachRow([&](const OpRow& row, const Program& program, const OpView& /*op*/) {
      if (!row.values_suite.empty()) return;
      ASSERT_TRUE(record.contains(row.text)) << "not recorded yet: run tools/record_references";
      Program recorded = program;
      recorded.outputs = RecordedOutputs(program);
      const Tensors outputs = Runner(recorded, {.kernels = &kernels}).Step(row.Inputs());
      ASSERT_EQ(outputs.size(), record[row.text].size());
      for (size_t i = 0; i < outputs.size(); ++i) {
        EXPECT_TRUE(MatchesFingerprint(outputs[i], record[row.text][i])) << "output " << i;
      }
    });
  });
}

// The slopes of the loss to the left and to the right of one input element, and how far the
// rounding of the outputs that moved can put them off.
std::array<double, 3> Derivatives(const Program& forward, const Differentiated& row, size_t source,
                                  int64_t element, float step) {
  Runner runner(forward);
  const auto outputs_at = [&](float offset) {
    Tensors feeds = row.feeds;
    feeds[source].As<float>()[element] += offset;
    runner.Feed(feeds);
    // Always step 0, so that dropout draws the same mask.
    runner.executor().RunStep(0);
    std::vector<std::vector<double>> outputs;
    for (const size_t i : row.weighted)
      outputs.push_back(Numbers(runner.executor().main().Read(forward.outputs[i])));
    return outputs;
  };
  const auto middle = outputs_at(0);
  double rounding = 0;
  const auto slope = [&](float offset) {
    const auto moved = outputs_at(offset);
    double change = 0;
    for (size_t i = 0; i < moved.size(); ++i) {
      const std::span weights = row.feeds[forward.feeds.size() + i].As<float>();
      for (size_t j = 0; j < weights.size(); ++j) {
        change += weights[j] * (moved[i][j] - middle[i][j]);
        if (moved[i][j] != middle[i][j]) rounding += weights[j] * std::abs(middle[i][j]) * 0x1p-24;
      }
    }
    return change / offset;
  };
  return {slope(-step), slope(step), rounding / step};
}

TEST(OpTable, GradientsMatchFiniteDifferences) {
  ForEachRow([](const OpRow& row, const Program& forward, const OpView& /*op*/) {
    const Differentiated differentiated(Ops(), {forward, row.Inputs()});
    if (!differentiated.exists()) return;
    const Tensors gradients = Runner(differentiated.program).Step(differentiated.feeds);
    for (size_t i = 0; i < gradients.size(); ++i) {
      const size_t source = differentiated.sources[i];
      ASSERT_EQ(gradients[i].type, differentiated.feeds[source].type);
      const std::vector<double> gradient = Numbers(gradients[i]);
      const double typical = Norm(gradient) / std::sqrt(gradient.size());
      ASSERT_TRUE(std::isfinite(typical));
      // The ends, the largest, and some at random.
      std::set<int64_t> elements = {0, std::ssize(gradient) - 1,
                                    std::ranges::max_element(gradient) - gradient.begin()};
      for (const double at :
           Numbers(RandomTensor({DType::kInt64, {5}}, i, 0, std::ssize(gradient)))) {
        elements.insert(static_cast<int64_t>(at));
      }
      size_t kinks = 0;
      for (const int64_t element : elements) {
        std::array slopes = Derivatives(forward, differentiated, source, element, 1.0F / 128);
        // Where a long row moves as a whole, a short step's rounding would pass for a kink.
        if (slopes[2] > 0.01 * typical)
          slopes = Derivatives(forward, differentiated, source, element, 1.0F / 16);
        const auto [left, right, rounding] = slopes;
        if (std::abs(left - right) > 0.1 * (std::abs(left) + std::abs(right) + typical)) {
          ++kinks;
          continue;
        }
        EXPECT_TRUE(
            Close({gradient[element]}, {(left + right) / 2}, 5e-3, typical + rounding / 5e-3))
            << "element " << element << " of input " << source;
      }
      EXPECT_LE(kinks, elements.size() / 3) << "input " << source;
    }
  });
}

void ExpectSame(const Tensors& actual, const Tensors& expected, bool exactly) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::vector<double> numbers = Numbers(expected[i]);
    const double typical = Norm(numbers) / std::sqrt(numbers.size());
    EXPECT_EQ(actual[i].type, expected[i].type);
    EXPECT_TRUE(Close(Numbers(actual[i]), numbers, exactly ? 0 : 3e-5, typical)) << "output " << i;
  }
}

TEST(OpTable, ResultsDoNotDependOnThreadsReuseOrInstructionSet) {
  ForEachRow([](const OpRow& row, const Program& /*forward*/, const OpView& op) {
    for (const auto& variant : row.Variants(Ops())) {
      SetThreadCount(1);
      const Tensors expected = Runner(variant.program, {.in_place = false}).Step(variant.feeds);
      SetThreadCount(3);
      // oneDNN divides a sum among its threads.
      ExpectSame(Runner(variant.program).Step(variant.feeds), expected,
                 !op.def().name.starts_with("conv2d"));
      ForEachInstructionSet([&](const std::string& name, const KernelRegistry& kernels) {
        SCOPED_TRACE(name);
        ExpectSame(Runner(variant.program, {.kernels = &kernels}).Step(variant.feeds), expected,
                   false);
      });
    }
  });
}

TEST(OpTable, RowsSurviveBothFileForms) {
  ForEachRow([](const OpRow& row, const Program& /*forward*/, const OpView& /*op*/) {
    for (const auto& variant : row.Variants(Ops())) {
      const Program& program = variant.program;
      EXPECT_EQ(ToText(Parse(ToText(program))), ToText(program));
      const Program loaded = Import(ParseProgramDesc(Serialize(Export(program))), Ops());
      ASSERT_EQ(loaded.ops.size(), program.ops.size());
      for (size_t i = 0; i < loaded.ops.size(); ++i) {
        EXPECT_EQ(loaded.ops[i].def, program.ops[i].def);
        EXPECT_EQ(loaded.ops[i].attributes, program.ops[i].attributes);
      }
    }
  });
}

TEST(OpTable, LaunchesAllocateNothing) {
  if (!CanCountAllocations()) GTEST_SKIP() << "the sanitizer owns the allocator";
  SetThreadCount(2);
  ParallelFor(2, 1, [](int64_t /*begin*/, int64_t /*end*/) {});
  ForEachRow([](const OpRow& row, const Program& /*forward*/, const OpView& /*op*/) {
    for (const auto& variant : row.Variants(Ops())) {
      Runner runner(variant.program);
      runner.Step(variant.feeds);
      runner.Feed(variant.feeds);
      EXPECT_EQ(CountAllocations([&] { runner.executor().RunStep(1); }), 0);
    }
  });
}

HostTensor Half(const HostTensor& whole, size_t dimension, int half) {
  const AroundAxis shape = AroundAxis::Of(whole.type.shape, static_cast<int64_t>(dimension));
  TensorType type = whole.type;
  type.shape[dimension] /= 2;
  HostTensor part(type);
  const int64_t run = type.bytes() / shape.outer;
  for (int64_t i = 0; i < shape.outer; ++i) {
    std::copy_n(&whole.bytes[(2 * i + half) * run], run, &part.bytes[i * run]);
  }
  return part;
}

// Sees every value of a program as it is computed.
class Recorder : public Observer {
 public:
  void AfterOp(const BoundProgram& program, const Op& op) override {
    for (const ValueId value : Flatten(op.outputs)) tensors[value] = program.Read(value);
  }
  std::map<ValueId, HostTensor> tensors;
};

// Runs an op on each half of its inputs along a label, and checks what the labels promise.
// Returns false if the label's dimensions cannot be halved.
bool CheckHalves(const OpView& op, const ShardingRule& labels, char label,
                 const std::map<ValueId, HostTensor>& whole) {
  const auto dimension_of = [&](const Slot& slot) {
    const auto found = labels.of_slot.find(slot.name);
    return found == labels.of_slot.end() || !op.Has(slot.name) ? std::string::npos
                                                               : found->second.find(label);
  };
  const auto part_of = [&](const Slot& slot, ValueId value, int half) {
    return dimension_of(slot) == std::string::npos
               ? whole.at(value)
               : Half(whole.at(value), dimension_of(slot), half);
  };
  const auto splits = [&](const Slot& slot) { return dimension_of(slot) != std::string::npos; };
  const auto is_odd = [&](const Slot& slot) {
    return splits(slot) && op.Dims(slot.name)[dimension_of(slot)] % 2 != 0;
  };
  const OpDef& def = op.def();
  if (std::ranges::none_of(def.inputs, splits) || std::ranges::any_of(def.inputs, is_odd) ||
      std::ranges::any_of(def.outputs, is_odd)) {
    return false;
  }

  std::map<ValueId, std::vector<double>> sums;
  for (int half = 0; half < 2; ++half) {
    Builder builder(Ops());
    Arguments inputs;
    Tensors feeds;
    for (const Slot& slot : def.inputs) {
      inputs.emplace_back(slot.name, Values());
      for (const ValueId value : op.Operands(slot.name)) {
        inputs.back().values.push_back(
            builder.Feed("", feeds.emplace_back(part_of(slot, value, half)).type));
      }
    }
    Attributes attributes = op.attributes();
    if (!def.shape_attribute.empty()) {
      attributes[def.shape_attribute] =
          part_of(def.outputs[0], op.op().outputs[0][0], half).type.shape;
    }
    Strings outputs;
    for (const Slot& slot : def.outputs) {
      if (op.Has(slot.name)) outputs.push_back(slot.name);
    }
    for (const ValueId output :
         Flatten(builder.Add(def.name, inputs, attributes, outputs).op().outputs)) {
      builder.Output(output);
    }
    const Tensors results = Runner(std::move(builder).Finish()).Step(feeds);

    auto result = results.begin();
    for (const Slot& slot : def.outputs) {
      for (const ValueId value : op.Operands(slot.name)) {
        const HostTensor& actual = *result++;
        if (splits(slot) || !labels.of_slot.contains(slot.name)) {
          ExpectSame({actual}, {part_of(slot, value, half)}, false);
          continue;
        }
        sums[value].resize(actual.type.elements());
        const std::vector<double> term = Numbers(actual);
        for (size_t i = 0; i < term.size(); ++i)
          sums[value][i] += term[i] * (labels.averages ? 0.5 : 1);
      }
    }
  }
  for (const auto& [value, sum] : sums)
    ExpectSame({Tensor(whole.at(value).type, sum)}, {whole.at(value)}, false);
  return true;
}

TEST(OpTable, ShardingRulesSayHowOpsSplit) {
  std::set<std::string> checked;
  ForEachRow([&](const OpRow& row, const Program& /*forward*/, const OpView& /*op*/) {
    const auto variant = row.Variants(Ops()).back();
    const Program& program = variant.program;
    Recorder recorder;
    for (size_t i = 0; i < program.feeds.size(); ++i)
      recorder.tensors[program.feeds[i]] = variant.feeds[i];
    Runner runner(program);
    runner.Feed(variant.feeds);
    runner.executor().RunStep(0, std::vector<Observer*>{&recorder});

    for (const Op& each : program.ops) {
      const OpView op(program, each);
      // A half would draw other random numbers; the partitioner's tests cover those.
      const bool draws = op.def().random && op.attributes().contains("dropout_prob") &&
                         op.Real("dropout_prob") > 0 &&
                         !(op.attributes().contains("is_test") && op.Bool("is_test"));
      if (!op.def().sharding || draws) continue;
      const ShardingRule labels = op.def().sharding(op);
      for (char label = 'a'; label <= 'z'; ++label) {
        SCOPED_TRACE(fmt::format("{} along {}", op.def().name, label));
        if (CheckHalves(op, labels, label, recorder.tensors)) checked.insert(op.def().name);
      }
    }
  });
  for (const auto& [name, def] : Ops().all())
    EXPECT_TRUE(!def.sharding || def.traits.Has(Trait::kCollective) || checked.contains(name))
        << name;
}

void ExpectRefused(const OpRow& row, const std::string& attribute) {
  OnRanks(1, [&](int /*rank*/, const Resources& resources) {
    try {
      const Runner runner(row.Build(Ops(), attribute), {.resources = resources});
      ADD_FAILURE() << row.text << " accepted " << attribute;
    } catch (const Error& error) {
      const std::set allowed = {ErrorType::kInvalidArgument, ErrorType::kUnimplemented,
                                ErrorType::kResourceExhausted};
      EXPECT_TRUE(allowed.contains(error.type())) << row.text << ": " << error.what();
      // Not a fault in the row's own syntax, and the op is named.
      EXPECT_TRUE(Contains(error.what(), "op " + row.text.substr(0, row.text.find('('))));
    }
  });
}

TEST(OpTable, BadAttributesAndInputsAreRefused) {
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused) {
      ExpectRefused(row, "");
      continue;
    }
    for (const std::string& attribute : row.bad_attributes) ExpectRefused(row, attribute);
    ExpectRefused(row, "no_such_attribute=1");
    const Program program = row.Build(Ops());
    for (const auto& [name, value] : program.ops.back().def->defaults) {
      ExpectRefused(row, name + (std::holds_alternative<std::string>(value) ? "=1" : "=\"text\""));
    }
  }
}

// Whatever numbers a damaged file holds, an op refuses them or runs within its tensors.
TEST(OpTable, ExtremeAttributesNeverCrash) {
  ForEachRow([](const OpRow& row, const Program& program, const OpView& op) {
    const Tensors inputs = row.Inputs();
    for (const auto& [name, value] : op.attributes()) {
      const auto* list = std::get_if<Ints>(&value);
      if (list == nullptr && !std::holds_alternative<int64_t>(value)) continue;
      for (const int64_t extreme :
           {int64_t{0}, int64_t{-7}, int64_t{1} << 45, INT64_MAX, INT64_MIN}) {
        const Attribute changed =
            list != nullptr ? Attribute(Ints(std::max<size_t>(list->size(), 1), extreme)) : extreme;
        try {
          const Tensors outputs =
              Runner(row.Build(Ops(), name + "=" + ToString(changed))).Step(inputs);
          EXPECT_EQ(outputs.empty(), program.outputs.empty());
        } catch (const Error& error) {
          EXPECT_NE(error.type(), ErrorType::kFatal)
              << name << "=" << extreme << ": " << error.what();
        }
      }
    }
  });
}

TEST(OpTable, EveryOpHasARow) {
  std::set<std::string> suites;
  for (int i = 0; i < testing::UnitTest::GetInstance()->total_test_suite_count(); ++i) {
    suites.insert(testing::UnitTest::GetInstance()->GetTestSuite(i)->name());
  }
  // It exists only in the body of a loop, which PirPrograms runs.
  std::set<std::string> covered = {"loop_arguments"};
  for (const OpRow& row : OpTable()) {
    if (row.must_be_refused) continue;
    EXPECT_TRUE(row.values_suite.empty() || suites.contains(row.values_suite)) << row.text;
    const Program program = row.Build(Ops());
    const std::string& name = program.ops.back().def->name;
    covered.insert(name);
    // A gradient op is covered by the finite differences of its forward op's row.
    if (Differentiated(Ops(), {program, row.Inputs()}).exists()) covered.insert(name + "_grad");
  }
  for (const auto& [name, def] : Ops().all()) EXPECT_TRUE(covered.contains(name)) << name;
}

}  // namespace
}  // namespace shakedown
