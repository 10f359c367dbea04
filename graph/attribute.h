// Defines the values that an op's attributes can hold, and the lossless conversions between their
// kinds. A tensor attribute is immutable, and copies of a program share its bytes.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>
#include "base/strings.h"
#include "graph/host_tensor.h"

namespace shakedown {

using Ints = std::vector<int64_t>;
using Reals = std::vector<double>;

// An immutable tensor. Copies of a program share its bytes, so copying one costs nothing.
class Constant {
 public:
  Constant() = default;
  explicit Constant(HostTensor tensor)
      : tensor_(std::make_shared<const HostTensor>(std::move(tensor))) {}

  // Null for the empty constant, which is the default of such an attribute.
  const HostTensor* get() const { return tensor_.get(); }
  bool operator==(const Constant& other) const;

 private:
  std::shared_ptr<const HostTensor> tensor_;
};

using Attribute = std::variant<bool, int64_t, double, std::string, Ints, Reals, Strings, Constant>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// `value` as the kind of attribute that `like` is, if nothing is lost. Paddle's versions disagree
// on kinds: a bool may be stored as an int, an int as a float, a list of one as its element.
std::optional<Attribute> Convert(const Attribute& value, const Attribute& like);

// Whether a float holds this number exactly. Paddle's attributes are floats with few exceptions.
bool FitsFloat(double number);

// As the text form spells it.
std::string ToString(const Attribute& attribute);
std::string Quoted(std::string_view text);

}  // namespace shakedown
