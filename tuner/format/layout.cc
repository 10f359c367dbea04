#include "tuner/format/layout.h"

#include <algorithm>

#include "ops/common/axis.h"

namespace shakedown {
namespace {

Shape After(const Cut& cut, const Shape& shape) {
  Shape part = cut.Before(shape);
  Require(cut.size > 0, "a variable's layout is damaged");
  part[NormalizeAxis(cut.axis(), std::ssize(part))] = cut.size;
  return part;
}

// Calls copy(offset in the whole, offset in the part, bytes) for each stretch that they share.
template <typename Copy>
void ForEachRun(const Cut& cut, const TensorType& whole, int64_t position, const Copy& copy) {
  const AroundAxis shape = AroundAxis::Of(cut.Before(whole.shape), cut.axis());
  const int64_t slice = shape.inner * SizeOf(whole.dtype);
  const int64_t start = position * cut.size;
  for (int64_t i = 0; i < shape.outer && start < shape.length; ++i) {
    copy((i * shape.length + start) * slice, i * cut.size * slice,
         std::min(cut.size, shape.length - start) * slice);
  }
}

}  // namespace

bool Layout::Names(int64_t ring) const {
  return std::ranges::count(cuts, ring, &Cut::ring_id) + std::ranges::count(summed_rings, ring) > 0;
}

HostTensor TakePart(HostTensor whole, const Layout& layout, const PositionIn& position) {
  for (const Cut& cut : layout.cuts) {
    HostTensor part({whole.type.dtype, After(cut, whole.type.shape)});
    ForEachRun(cut, whole.type, position(cut.ring_id),
               [&](int64_t from, int64_t to, int64_t bytes) {
                 std::copy_n(&whole.bytes[from], bytes, &part.bytes[to]);
               });
    whole = std::move(part);
  }
  return whole;
}

ShardIndex IndexOfPart(int64_t elements, const Layout& layout, const PositionIn& position) {
  ShardIndex index{.level_count = static_cast<int>(layout.cuts.size())};
  Require(index.level_count <= ShardIndex::kMostLevels, "a variable's layout is damaged");
  Shape shape = layout.shape;
  for (int level = index.level_count; const Cut& cut : layout.cuts) {
    const Shape part = After(cut, shape);
    const AroundAxis around = AroundAxis::Of(cut.Before(shape), cut.axis());
    index.levels[--level] = {around.inner, around.length, position(cut.ring_id) * cut.size,
                             cut.size};
    shape = part;
  }
  Require(layout.cuts.empty() || Elements(shape) == elements,
          "a tensor of {} elements does not fit its layout", elements);
  return index;
}

HostTensor PlaceInWhole(HostTensor part, const Layout& layout, const PositionIn& position) {
  if (layout.cuts.empty()) return part;
  std::vector<Cut> cuts = layout.cuts;
  std::vector<Shape> shapes = {layout.shape};
  // A context of version 1 gives no sizes: its one cut is even.
  if (cuts.size() == 1 && cuts[0].size == 0) {
    shapes[0] = part.type.shape;
    int64_t& size = shapes[0][NormalizeAxis(cuts[0].dimension, part.type.rank())];
    cuts[0].size = std::exchange(size, Elements(Shape{size, cuts[0].parts}));
  }
  for (const Cut& cut : cuts) shapes.push_back(After(cut, shapes.back()));
  Require(Elements(shapes.back()) == part.type.elements(), "{} does not fit its layout",
          ToString(part.type));
  for (auto i = std::ssize(cuts) - 1; i >= 0; --i) {
    HostTensor whole({part.type.dtype, shapes[i]});
    ForEachRun(cuts[i], whole.type, position(cuts[i].ring_id),
               [&](int64_t to, int64_t from, int64_t bytes) {
                 std::copy_n(&part.bytes[from], bytes, &whole.bytes[to]);
               });
    part = std::move(whole);
  }
  return part;
}

}  // namespace shakedown
