#pragma once

#include <map>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "tuner/format/model_spec.h"

namespace shakedown {

std::string Shown(const SortedJson& value);

// Checked reads of a JSON object. A key that is null counts as absent.
class Keys {
 public:
  explicit Keys(const SortedJson& object) : object_(object) {
    Require(object.is_object(), "expected a JSON object, not {}", Shown(object));
  }

  const SortedJson* Find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  // Even if it is null.
  bool Names(const char* key) const { return object_.contains(key); }

  // Empty if it is absent.
  const SortedJson& List(const char* key) const {
    static const SortedJson none = SortedJson::array();
    const SortedJson* value = Find(key);
    if (value == nullptr) return none;
    Require(value->is_array(), "{} must be a list, not {}", key, Shown(*value));
    return *value;
  }

  std::optional<int64_t> Size(const char* key) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return std::nullopt;
    Require(value->is_number_integer() && *value >= 1 && *value <= INT32_MAX,
            "{} must be a whole number from 1 to {}, not {}", key, INT32_MAX, Shown(*value));
    return value->get<int64_t>();
  }

  // Here null means none, and only an absent key takes the usual value.
  std::optional<int64_t> Token(const char* key, std::optional<int64_t> usual) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return object_.contains(key) ? std::nullopt : usual;
    Require(value->is_number_integer(), "{} must be a whole number, not {}", key, Shown(*value));
    return value->get<int64_t>();
  }

  double Real(const char* key, double usual, double limit = 1e30) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return usual;
    Require(value->is_number() && *value >= 0 && *value < limit,
            "{} must be a number in [0, {}), not {}", key, limit, Shown(*value));
    return *value;
  }
  double Rate(const char* key, double usual) const { return Real(key, usual, 1); }

  bool Switch(const char* key, bool usual) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return usual;
    Require(value->is_boolean(), "{} must be true or false, not {}", key, Shown(*value));
    return *value;
  }

  template <typename Choice>
  const Choice& OneOf(const char* key, const std::map<std::string, Choice>& choices,
                      const char* usual) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return choices.at(usual);
    Require(value->is_string(), "{} must be a string, not {}", key, Shown(*value));
    if (choices.contains(*value)) return choices.at(*value);
    Strings names;
    for (const auto& [name, choice] : choices) names.push_back(name);
    Fail(ErrorType::kUnimplemented, "{} {} is not supported; there are {}", key, Shown(*value),
         Join(names));
  }

  // Refuses a setting that would change the arithmetic in a way that we do not follow.
  void Only(const char* key, const SortedJson& supported) const {
    const SortedJson* value = Find(key);
    if (value == nullptr || *value == supported) return;
    Fail(ErrorType::kUnimplemented, "{} is {}, and only {} is supported", key, Shown(*value),
         JsonLine(supported));
  }

 private:
  const SortedJson& object_;
};

Activation ActivationOf(const Keys& keys, const char* key, const char* usual);

struct MainSizes {
  int64_t layers;
  int64_t dimension;
  int64_t heads;
  int64_t positions;
  int64_t vocabulary;
};

MainSizes ReadSizes(const Keys& keys, const MainSizes& usual);
// Leaves the sizes that the spec has.
void FillSizes(const MainSizes& sizes, ModelSpec& spec);

// For any of kDecoderTypes.
void ReadDecoder(const Keys& keys, const std::string& type, ModelSpec& spec);

}  // namespace shakedown
