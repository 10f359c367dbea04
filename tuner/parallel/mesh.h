// A device mesh, as in PyTorch's DeviceMesh: the ranks that run one SPMD program, laid out as a
// grid with named axes.

#pragma once

#include <string>
#include <string_view>
#include <vector>
#include "comm/group_map.h"

namespace shakedown {

struct MeshAxis {
  std::string name;
  int64_t size = 1;
  // Of the process group that joins the ranks along it. DeviceMesh sets it.
  int64_t group_id = 0;
};

class DeviceMesh {
 public:
  // The outermost axis first, so neighbouring ranks differ along the last one.
  explicit DeviceMesh(std::vector<MeshAxis> axes);
  // One rank.
  DeviceMesh() = default;

  // The same ranks, with the neighbouring axes from `first` to `last` laid out as `axes` instead.
  // Those keep their group ids.
  DeviceMesh Regrouped(std::string_view first, std::string_view last,
                       const std::vector<MeshAxis>& axes) const;

  const std::vector<MeshAxis>& axes() const { return axes_; }
  // Throws NotFoundError if there is none of this name.
  const MeshAxis& Axis(std::string_view name) const;
  int size() const { return size_; }

  // `rank` is global. Each pipeline rank has a mesh of its own, and those follow each other.
  int CoordinateOf(int rank, const MeshAxis& axis) const;
  // The rank's process group along each axis that has more than one member.
  GroupMap GroupsOf(int rank) const;

 private:
  int StrideOf(const MeshAxis& axis) const;

  std::vector<MeshAxis> axes_;
  int size_ = 1;
};

}  // namespace shakedown
