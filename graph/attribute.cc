#include "graph/attribute.h"

#include <fmt/format.h>

#include <cmath>
#include <iomanip>
#include <sstream>

#include "base/strings.h"
#include "graph/half_float.h"

namespace shakedown {
namespace {

std::optional<int64_t> AsInt(const Attribute& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return *number;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && std::trunc(*real) == *real && std::abs(*real) < 0x1p63) {
    return static_cast<int64_t>(*real);
  }
  const auto* list = std::get_if<Ints>(&value);
  if (list != nullptr && list->size() == 1) return list->front();
  return std::nullopt;
}

std::string Spell(bool flag) { return flag ? "true" : "false"; }
std::string Spell(int64_t number) { return std::to_string(number); }
std::string Spell(const std::string& text) { return Quoted(text); }
std::string Spell(double number) {
  return FitsFloat(number) ? fmt::format("{}", static_cast<float>(number))
                           : fmt::format("{}d", number);
}

template <typename Element>
std::string Spell(const std::vector<Element>& list) {
  Strings parts;
  for (const Element& element : list) parts.push_back(Spell(element));
  return "[" + Join(parts, ",") + "]";
}

std::string Spell(const Constant& constant) {
  if (constant.get() == nullptr) return "dense none";
  const HostTensor tensor = Upcast(*constant.get());
  const std::string elements = VisitDType(tensor.type.dtype, [&]<typename T>(T) {
    const std::span<const T> numbers = tensor.As<T>();
    using List = std::conditional_t<std::is_floating_point_v<T>, Reals, Ints>;
    return Spell(List(numbers.begin(), numbers.end()));
  });
  return fmt::format("dense {} {}", ToString(constant.get()->type), elements);
}

}  // namespace

bool Constant::operator==(const Constant& other) const {
  return tensor_ == other.tensor_ ||
         (tensor_ && other.tensor_ && tensor_->type == other.tensor_->type &&
          tensor_->bytes == other.tensor_->bytes);
}

std::optional<Attribute> Convert(const Attribute& value, const Attribute& like) {
  if (value.index() == like.index()) return value;
  if (const auto* list = std::get_if<Ints>(&value)) {
    if (std::holds_alternative<Reals>(like)) return Reals(list->begin(), list->end());
    if (std::holds_alternative<Strings>(like) && list->empty()) return Strings();
  }
  const std::optional<int64_t> number = AsInt(value);
  if (!number) return std::nullopt;
  if (std::holds_alternative<int64_t>(like)) return *number;
  if (std::holds_alternative<double>(like)) return static_cast<double>(*number);
  if (std::holds_alternative<Ints>(like)) return Ints{*number};
  if (std::holds_alternative<bool>(like) && (*number == 0 || *number == 1)) return *number == 1;
  return std::nullopt;
}

bool FitsFloat(double number) {
  return !std::isfinite(number) || static_cast<double>(static_cast<float>(number)) == number;
}

std::string ToString(const Attribute& attribute) {
  return std::visit([](const auto& value) { return Spell(value); }, attribute);
}

std::string Quoted(std::string_view text) {
  std::ostringstream stream;
  stream << std::quoted(text);
  return stream.str();
}

}  // namespace shakedown
