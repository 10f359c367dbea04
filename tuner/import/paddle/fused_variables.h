#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/import/paddle/program_desc.h"

namespace shakedown {

constexpr std::string_view kCoalesceTensor = "coalesce_tensor";

// Paddle's coalesce_tensor lays variables side by side under one more name, so that one collective
// moves them all. Our collectives take several tensors, so nothing is laid out or copied: an op on
// the fused variable becomes the same op on its members.
class FusedVariables {
 public:
  // Takes note of a coalesce_tensor op.
  void Add(const OpDesc& op);
  // Those of a program whose variables live on into the next.
  void AddPersistable(const ProgramDesc& program);

  bool HasMember(const std::string& name) const { return all_members_.contains(name); }
  bool AreUsedBy(const OpDesc& op) const;
  std::vector<OpDesc> OnMembers(const OpDesc& op) const;

 private:
  std::map<std::string, Strings, std::less<>> members_;
  std::set<std::string> all_members_;
};

}  // namespace shakedown
