#include "tuner/doctor/self_test.h"

#include <algorithm>
#include <cmath>

#include "graph/narrow_float.h"
#include "graph/strings.h"
#include "ops/registries.h"
#include "runtime/cpu/baseline.h"
#include "tuner/doctor/row_runs.h"
#include "tuner/trial/rank_report.h"

namespace shakedown {
namespace {

// A few roundings of the type: a gradient passes through several ops.
double ToleranceOf(DType precision) {
  return precision == DType::kFloat32 ? 1e-4 : precision == DType::kFloat16 ? 4e-3 : 5e-2;
}

std::vector<OpRow> RowsOf(const Strings& ops) {
  std::vector<OpRow> rows = OpTable();
  for (const std::string& op : ops) {
    Require(std::ranges::count(rows, op, &OpRow::name) > 0, "there is no op '{}' to test", op);
  }
  std::erase_if(rows, [&](const OpRow& row) {
    return row.must_be_refused || (!ops.empty() && std::ranges::count(ops, row.name()) == 0);
  });
  return rows;
}

bool HasNarrowValue(const Program& program) {
  return std::ranges::any_of(program.values,
                             [](const Value& value) { return IsNarrowFloat(value.type.dtype); });
}

// The fp32 program, on the numbers that the device is given.
Tensors Expected(FedProgram wide, const Tensors& feeds) {
  for (size_t i = 0; i < feeds.size(); ++i) wide.feeds[i] = Widened(feeds[i]);
  const BaselineCpu baseline;
  return RunApart(wide, CpuBackend());
}

class Tester {
 public:
  explicit Tester(const SelfTestOptions& options)
      : backend_(options.gpu ? CudaBackend(*options.gpu) : CpuBackend()),
        precisions_(options.precisions) {
    result_.device = backend_.device->Kind();
    result_.description = backend_.device->Description();
    if (precisions_.empty()) precisions_ = {DType::kFloat32, DType::kBFloat16, DType::kFloat16};
    if (!options.gpu) return;
    GpuOptions plain = *options.gpu;
    plain.plain_kernels = true;
    plain_ = CudaBackend(plain);
  }

  void Check(const OpRow& row) {
    const std::vector<FedProgram> wide = row.Variants(ops_);
    const bool has_library = wide[0].program.ops.back().def->precision == Precision::kLow;
    for (const DType precision : precisions_) {
      const std::vector<FedProgram> variants = row.Variants(ops_, precision);
      if (IsNarrowFloat(precision) && !HasNarrowValue(variants[0].program)) continue;
      for (size_t i = 0; i < variants.size(); ++i) {
        const Tensors expected = Expected(wide[i], variants[i].feeds);
        const auto compare = [&](const char* way, auto run, const Backend& backend) {
          Record(row,
                 fmt::format("{}, {}, {}", i == 0 ? "values" : "gradient", Name(precision), way),
                 [&] {
                   return Difference(run(variants[i], backend), expected, ToleranceOf(precision));
                 });
        };
        compare("tensors apart", RunApart, backend_);
        if (precision == DType::kFloat32) compare("as planned", RunPlanned, backend_);
        if (plain_ && has_library) compare("plain kernels", RunApart, *plain_);
      }
    }
  }

  // A kernel has crashed, after which every call would fail.
  bool lost() const { return lost_; }
  SelfTest& result() { return result_; }

 private:
  void Record(const OpRow& row, const std::string& how, const std::function<std::string()>& check) {
    if (lost_) return;
    ++result_.checks;
    std::string message;
    try {
      message = check();
    } catch (const Error& error) {
      message = fmt::format("{}: {}", Name(error.type()), error.what());
      lost_ = error.type() == ErrorType::kFatal || error.type() == ErrorType::kExecutionTimeout;
    }
    if (!message.empty()) result_.failures.push_back({row.text, how, message});
  }

  const OpRegistry ops_ = AllOps();
  Backend backend_;
  std::optional<Backend> plain_;
  std::vector<DType> precisions_;
  SelfTest result_;
  bool lost_ = false;
};

}  // namespace

SelfTest RunSelfTest(const SelfTestOptions& options) {
  const double start = Now();
  const std::vector<OpRow> rows = RowsOf(options.ops);
  Tester tester(options);
  for (size_t i = 0; i < rows.size() && !tester.lost(); ++i) {
    if (options.progress) options.progress(i, rows.size());
    tester.Check(rows[i]);
  }
  tester.result().seconds = Now() - start;
  return tester.result();
}

std::string Difference(const Tensors& actual, const Tensors& expected, double tolerance) {
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::vector<double> ours = Numbers(actual.at(output));
    const std::vector<double> right = Numbers(expected[output]);
    double squares = 0;
    for (const double number : right) squares += number * number;
    const double typical = std::sqrt(squares / static_cast<double>(right.size()));
    const double allowed = IsFloat(expected[output].type.dtype) ? tolerance : 0;
    for (size_t i = 0; i < right.size(); ++i) {
      if (std::abs(ours.at(i) - right[i]) <= allowed * (std::abs(right[i]) + typical)) continue;
      return fmt::format("element {} of output {} is {:.7g}, not {:.7g}", i, output, ours[i],
                         right[i]);
    }
  }
  return "";
}

}  // namespace shakedown
