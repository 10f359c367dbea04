#include "tuner/doctor/self_test.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <span>

#include "base/clock.h"
#include "base/strings.h"
#include "comm/join/join_groups.h"
#include "graph/half_float.h"
#include "ops/registries.h"
#include "runtime/cpu/baseline.h"
#include "tuner/doctor/row_runs.h"
#include "tuner/format/rank_report.h"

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

bool HasHalfValue(const Program& program) {
  return std::ranges::any_of(program.values,
                             [](const Value& value) { return IsHalfPrecision(value.type.dtype); });
}

// The fp32 program, on the numbers that the device is given.
Tensors Expected(FedProgram fp32, const Tensors& feeds) {
  for (size_t i = 0; i < feeds.size(); ++i) fp32.feeds[i] = Upcast(feeds[i]);
  const BaselineCpu baseline;
  return RunApart(fp32, CpuBackend());
}

class Tester {
 public:
  explicit Tester(const SelfTestOptions& options)
      : backend_(options.gpu ? CudaBackend(*options.gpu) : CpuBackend()),
        precisions_(options.precisions) {
    if (precisions_.empty()) precisions_ = {DType::kFloat32, DType::kBFloat16, DType::kFloat16};
    if (!options.gpu || options.gpu->plain_kernels) return;
    GpuOptions plain = *options.gpu;
    plain.plain_kernels = true;
    plain_ = CudaBackend(plain);
  }

  SelfTest EmptyResult() const {
    return {.device = backend_.device->Kind(), .description = backend_.device->Description()};
  }

  SelfTest Check(const OpRow& row) {
    const double start = Now();
    result_ = EmptyResult();
    const std::vector<FedProgram> fp32 = row.Variants(ops_);
    const OpDef& def = *fp32[0].program.ops.back().def;
    const bool has_library = def.traits.Has(Trait::kContraction);
    // An NCCL communicator is slow to make, so a run of collective rows shares one.
    if (!def.traits.Has(Trait::kCollective)) groups_.reset();
    for (const DType precision : precisions_) {
      const std::vector<FedProgram> variants = row.Variants(ops_, precision);
      if (IsHalfPrecision(precision) && !HasHalfValue(variants[0].program)) continue;
      for (size_t i = 0; i < variants.size(); ++i) {
        const Tensors expected = Expected(fp32[i], variants[i].feeds);
        const auto compare = [&](const char* way, auto run, const Backend& backend) {
          Record(row,
                 fmt::format("{}, {}, {}", i == 0 ? "values" : "gradient", Name(precision), way),
                 [&] {
                   if (def.traits.Has(Trait::kCollective) && !groups_) groups_ = JoinAlone(backend);
                   return Difference(run(variants[i], backend, groups_ ? &*groups_ : nullptr),
                                     expected, ToleranceOf(precision));
                 });
        };
        compare("tensors apart", RunApart, backend_);
        if (precision == DType::kFloat32 || has_library)
          compare("as planned", RunPlanned, backend_);
        if (plain_ && has_library) compare("plain kernels", RunApart, *plain_);
      }
    }
    result_.seconds = Now() - start;
    return result_;
  }

  // A kernel has crashed, after which every call would fail.
  bool lost() const { return lost_; }

 private:
  void Record(const OpRow& row, const std::string& how, const std::function<std::string()>& check) {
    if (lost_) return;
    ++result_.checks;
    const size_t earlier_fallbacks = backend_.device->Fallbacks().size();
    Strings faults;
    try {
      faults.push_back(check());
    } catch (const Error& error) {
      faults.push_back(fmt::format("{}: {}", Name(error.type()), error.what()));
      lost_ = error.type() == ErrorType::kFatal || error.type() == ErrorType::kExecutionTimeout;
      groups_.reset();
    }
    std::erase(faults, "");
    const std::vector<Fallback> fallbacks = backend_.device->Fallbacks();
    for (const Fallback& fallback : std::span(fallbacks).subspan(earlier_fallbacks)) {
      result_.fallbacks.push_back(fallback);
      if (fallback.expected) continue;
      faults.push_back(
          fmt::format("{} did not run {}: {}", fallback.library, fallback.op, fallback.reason));
    }
    if (!faults.empty()) result_.failures.push_back({row.text, how, Join(faults, "; ")});
  }

  const OpRegistry ops_ = AllOps();
  Backend backend_;
  std::optional<Backend> plain_;
  std::optional<JoinedGroups> groups_;
  std::vector<DType> precisions_;
  // Of the row in hand.
  SelfTest result_;
  bool lost_ = false;
};

}  // namespace

SelfTest RunSelfTest(const SelfTestOptions& options) {
  const double start = Now();
  const std::vector<OpRow> rows = RowsOf(options.ops);
  Require(options.first_row < rows.size(), "--first_row is {}, but there are only {} rows to test",
          options.first_row, rows.size());
  Tester tester(options);
  SelfTest total = tester.EmptyResult();
  for (size_t i = options.first_row; i < rows.size() && !tester.lost(); ++i) {
    if (options.progress) options.progress({i, rows.size(), rows[i].text});
    const SelfTest outcome = tester.Check(rows[i]);
    total.checks += outcome.checks;
    std::ranges::copy(outcome.failures, std::back_inserter(total.failures));
    std::ranges::copy(outcome.fallbacks, std::back_inserter(total.fallbacks));
    if (options.progress) options.progress({i, rows.size(), rows[i].text, outcome});
  }
  total.seconds = Now() - start;
  return total;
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
