#include "ops/detection/region_pool.h"

#include <cmath>
#include <map>

#include "graph/gradient_builder.h"
#include "ops/detection/family.h"

namespace shakedown {
namespace {

TensorType PooledRegions(const Inference& op) {
  op.RequireFloat("X");
  op.RequireRank("X", 4);
  op.RequireFloat("Boxes");
  op.RequireIndices("Images");
  op.RequireRank("Images", 1);
  op.RequireType("Boxes", {op.Type("Boxes").dtype, {op.Size("Images"), 4}});
  const RegionPooling pooling = RegionPooling::Of(op);
  return {op.Type("X").dtype, {pooling.regions, pooling.channels, pooling.height, pooling.width}};
}

}  // namespace

RegionPooling RegionPooling::Of(const OpView& op) {
  constexpr int64_t kMostBins = 4096;
  constexpr int64_t kMostSamples = 64;
  const std::map<std::string, Mode> modes = {{"align", Mode::kAlign},
                                             {"max", Mode::kMax},
                                             {"position_sensitive", Mode::kPositionSensitive}};
  Require(modes.contains(op.String("mode")), "there is no mode '{}'", op.String("mode"));
  const Shape& x = op.Dims("X");
  RegionPooling pooling{modes.at(op.String("mode")),
                        x[0],
                        x[1],
                        x[2],
                        x[3],
                        op.Size("Images"),
                        x[1],
                        op.Int("pooled_height"),
                        op.Int("pooled_width"),
                        op.Float("spatial_scale"),
                        op.Int("sampling_ratio"),
                        op.Bool("aligned")};
  for (const int64_t size : {pooling.height, pooling.width})
    Require(size > 0 && size <= kMostBins, "a pooled size must be from 1 to {}, not {}", kMostBins,
            size);
  Require(pooling.scale > 0 && std::isfinite(pooling.scale), "spatial_scale cannot be {}",
          pooling.scale);
  Require(pooling.samples <= kMostSamples, "sampling_ratio is past the limit of {}", kMostSamples);
  if (pooling.mode == Mode::kPositionSensitive) {
    const int64_t bins = pooling.height * pooling.width;
    Require(x[1] % bins == 0, "{} channels cannot be divided among {} bins", x[1], bins);
    pooling.channels = x[1] / bins;
  }
  return pooling;
}

void DefineRegionPool(OpRegistry& ops) {
  const auto images = [](const OpView& op) { return op.Dims("X")[0]; };
  OpDef def{.name = "region_pool",
            .inputs = {"X", Slot("Boxes").Fp32(), Slot("Images").IndexesUpTo(images)},
            .outputs = {"Out"},
            .defaults = {{"mode", "align"},
                         {"pooled_height", 1},
                         {"pooled_width", 1},
                         {"spatial_scale", 1.0},
                         {"sampling_ratio", -1},
                         {"aligned", false}},
            .infer = [](Inference& op) { op.Set("Out", PooledRegions(op)); },
            .gradient = UseGradOp,
            .sharding =
                [](const OpView&) {
                  return ShardingRule{{{"Boxes", "r."}, {"Images", "r"}, {"Out", "r..."}}};
                },
            .flops = [](const OpView& op) { return 32 * static_cast<double>(op.Size("Out")); },
            .precision = Precision::kFull};
  ops.Add(def);
  def.name += "_grad";
  def.inputs.emplace_back("Out@GRAD");
  def.outputs = {"X@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Out@GRAD", PooledRegions(op));
    op.Set("X@GRAD", op.Type("X"));
  };
  def.flops = [](const OpView& op) { return 32 * static_cast<double>(op.Size("Out@GRAD")); };
  def.gradient = nullptr;
  def.sharding = nullptr;
  ops.Add(def);
}

}  // namespace shakedown
