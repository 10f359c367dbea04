#include "tuner/parallel/mesh.h"

#include <algorithm>
#include "base/error.h"

namespace shakedown {

DeviceMesh::DeviceMesh(std::vector<MeshAxis> axes) : axes_(std::move(axes)) {
  for (int64_t id = 0; MeshAxis & axis : axes_) {
    Require(axis.size >= 1 && axis.size <= kMaxRanks / size_,
            "the mesh is past the limit of {} ranks at its axis {}", kMaxRanks, axis.name);
    Require(&Axis(axis.name) == &axis, "the mesh has two axes named {}", axis.name);
    axis.group_id = id++;
    size_ *= static_cast<int>(axis.size);
  }
}

const MeshAxis& DeviceMesh::Axis(std::string_view name) const {
  const auto found = std::ranges::find(axes_, name, &MeshAxis::name);
  if (found == axes_.end()) Fail(ErrorType::kNotFound, "the mesh has no axis {}", name);
  return *found;
}

DeviceMesh DeviceMesh::Regrouped(std::string_view first, std::string_view last,
                                 const std::vector<MeshAxis>& axes) const {
  DeviceMesh mesh = *this;
  const auto at = [&](std::string_view name) {
    return mesh.axes_.begin() + (&Axis(name) - axes_.data());
  };
  mesh.axes_.insert(mesh.axes_.erase(at(first), at(last) + 1), axes.begin(), axes.end());
  return mesh;
}

int DeviceMesh::StrideOf(const MeshAxis& axis) const {
  int stride = 1;
  for (size_t inner = &Axis(axis.name) - axes_.data() + 1; inner < axes_.size(); ++inner)
    stride *= static_cast<int>(axes_[inner].size);
  return stride;
}

int DeviceMesh::CoordinateOf(int rank, const MeshAxis& axis) const {
  return rank / StrideOf(axis) % static_cast<int>(axis.size);
}

GroupMap DeviceMesh::GroupsOf(int rank) const {
  GroupMap groups;
  for (const MeshAxis& axis : axes_) {
    const int stride = StrideOf(axis);
    const int first = rank - CoordinateOf(rank, axis) * stride;
    for (int i = 0; i < axis.size && axis.size > 1; ++i)
      groups[axis.group_id].push_back(first + i * stride);
  }
  return groups;
}

}  // namespace shakedown
