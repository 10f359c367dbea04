#include "tuner/import/torch/python_scalars.h"

#include <algorithm>
#include <cmath>

#include "ops/common/convert.h"

namespace shakedown {
namespace {

// Sizes are far below 2^53, so doubles hold them exactly.
struct PythonOperator {
  enum Result { kLikeOperands, kInteger, kFloat };

  double (*apply)(double, double);
  Result result = kLikeOperands;
};

const std::map<std::string, PythonOperator>& PythonOperators() {
  using enum PythonOperator::Result;
  static const std::map<std::string, PythonOperator> operators = {
      {"_operator.add", {[](double a, double b) { return a + b; }}},
      {"_operator.sub", {[](double a, double b) { return a - b; }}},
      {"_operator.mul", {[](double a, double b) { return a * b; }}},
      {"_operator.truediv", {[](double a, double b) { return a / b; }, kFloat}},
      {"_operator.floordiv", {[](double a, double b) { return std::floor(a / b); }}},
      {"_operator.mod", {[](double a, double b) { return a - b * std::floor(a / b); }}},
      {"_operator.pow", {[](double a, double b) { return std::pow(a, b); }}},
      {"_operator.neg", {[](double a, double) { return -a; }}},
      {"_operator.pos", {[](double a, double) { return a; }}},
      {"_operator.abs", {[](double a, double) { return std::abs(a); }}},
      {"_operator.eq", {[](double a, double b) -> double { return a == b ? 1 : 0; }, kInteger}},
      {"_operator.ne", {[](double a, double b) -> double { return a != b ? 1 : 0; }, kInteger}},
      {"_operator.lt", {[](double a, double b) -> double { return a < b ? 1 : 0; }, kInteger}},
      {"_operator.le", {[](double a, double b) -> double { return a <= b ? 1 : 0; }, kInteger}},
      {"_operator.gt", {[](double a, double b) -> double { return a > b ? 1 : 0; }, kInteger}},
      {"_operator.ge", {[](double a, double b) -> double { return a >= b ? 1 : 0; }, kInteger}},
      {"_operator.and_", {[](double a, double b) { return std::min(a, b); }}},
      {"_operator.or_", {[](double a, double b) { return std::max(a, b); }}},
      {"math.ceil", {[](double a, double) { return std::ceil(a); }, kInteger}},
      {"math.floor", {[](double a, double) { return std::floor(a); }, kInteger}},
      {"math.trunc", {[](double a, double) { return std::trunc(a); }, kInteger}},
      {"torch.sym_int", {[](double a, double) { return std::trunc(a); }, kInteger}},
      {"torch.sym_float", {[](double a, double) { return a; }, kFloat}},
      {"torch.sym_max", {[](double a, double b) { return std::max(a, b); }}},
      {"torch.sym_min", {[](double a, double b) { return std::min(a, b); }}},
      {"torch.sym_not", {[](double a, double) -> double { return a == 0 ? 1 : 0; }}},
      {"torch._sym_sqrt", {[](double a, double) { return std::sqrt(a); }, kFloat}}};
  return operators;
}

}  // namespace

bool IsPythonOperator(const std::string& target) { return PythonOperators().contains(target); }

Scalar ApplyPythonOperator(const std::string& target, const std::vector<Scalar>& operands) {
  Require(operands.size() == 1 || operands.size() == 2, "it takes one or two numbers");
  const PythonOperator& op = PythonOperators().at(target);
  const double result = op.apply(operands.front().real, operands.back().real);
  const bool is_float =
      op.result == PythonOperator::kLikeOperands
          ? operands.front().is_float || operands.back().is_float || result != std::trunc(result)
          : op.result == PythonOperator::kFloat;
  return is_float ? Scalar::Float(result) : Scalar::Integer(ConvertNumber<int64_t>(result));
}

}  // namespace shakedown
