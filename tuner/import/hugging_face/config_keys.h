#pragma once

#include <map>
#include <optional>

#include "base/json_fwd.h"
#include "base/strings.h"
#include "tuner/format/model_spec.h"

namespace shakedown {

std::string Shown(const SortedJson& value);

// Checked reads of a JSON object. A key that is null counts as absent.
class Keys {
 public:
  explicit Keys(const SortedJson& object);

  const SortedJson* Find(const char* key) const;

  // Even if it is null.
  bool Names(const char* key) const;

  // Empty if it is absent.
  const SortedJson& List(const char* key) const;

  std::optional<int64_t> Size(const char* key) const;

  // Here null means none, and only an absent key takes the usual value.
  std::optional<int64_t> Token(const char* key, std::optional<int64_t> usual) const;

  double Real(const char* key, double usual, double limit = 1e30) const;
  double Rate(const char* key, double usual) const { return Real(key, usual, 1); }

  bool Switch(const char* key, bool usual) const;

  template <typename Choice>
  const Choice& OneOf(const char* key, const std::map<std::string, Choice>& choices,
                      const char* usual) const {
    Strings names;
    for (const auto& entry : choices) names.push_back(entry.first);
    return choices.at(NameAmong(key, names, usual));
  }

  // Refuses a setting that would change the arithmetic in a way that we do not follow.
  void Only(const char* key, const SortedJson& supported) const;

 private:
  std::string NameAmong(const char* key, const Strings& names, const char* usual) const;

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
