// Lowers interpolate and grid_sample.
#include <algorithm>
#include <cmath>

#include "ops/common/convert.h"
#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

// Keys' cubic kernel at a distance, which is at most 2.
template <typename Number>
Number NearCubic(const Number& distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
}
template <typename Number>
Number FarCubic(const Number& distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

// Resizing along one dimension. Its arithmetic is in floats where that decides how PyTorch rounds.
struct Resizing {
  int64_t input = 0;
  int64_t output = 0;
  // Input pixels for each output pixel.
  float ratio = 0;
  bool aligns_corners = false;
  // 1 for the nearest pixel, 2 for linear and 4 for cubic.
  int taps = 1;
  bool is_exact = false;
  bool antialiases = false;

  using Weights = std::vector<std::pair<int64_t, double>>;

  Weights WeightsAt(int64_t index) const {
    const auto at = static_cast<float>(index);
    if (antialiases) return FilteredAt(ratio * (at + 0.5));
    if (taps == 1) return {{ConvertNumber<int64_t>(ratio * (is_exact ? at + 0.5F : at)), 1}};
    float place = aligns_corners ? ratio * at : ratio * (at + 0.5F) - 0.5F;
    if (taps == 2) place = std::max(place, 0.0F);
    const int64_t low = std::min(ConvertNumber<int64_t>(std::floor(place)), input - 1);
    const double t = std::clamp(place - static_cast<float>(low), 0.0F, 1.0F);
    if (taps == 2) return {{low, 1 - t}, {low + 1, t}};
    return {{low - 1, FarCubic(t + 1, -0.75)},
            {low, NearCubic(t, -0.75)},
            {low + 1, NearCubic(1 - t, -0.75)},
            {low + 2, FarCubic(2 - t, -0.75)}};
  }

  Weights FilteredAt(double centre) const {
    const double stretch = std::max<double>(ratio, 1);
    const double support = stretch * taps / 2;
    Weights weights;
    double total = 0;
    const int64_t end = std::min(ConvertNumber<int64_t>(centre + support + 0.5), input);
    for (int64_t i = std::max<int64_t>(ConvertNumber<int64_t>(centre - support + 0.5), 0); i < end;
         ++i) {
      const double distance = std::abs(static_cast<double>(i) + 0.5 - centre) / stretch;
      const double weight = 2 * distance >= taps ? 0
                            : taps == 2          ? 1 - distance
                            : distance < 1       ? NearCubic(distance, -0.5)
                                                 : FarCubic(distance, -0.5);
      weights.emplace_back(i, weight);
      total += weight;
    }
    for (auto& entry : weights) entry.second /= total;
    return weights;
  }

  Expr Of(const Expr& x, int dim) const {
    const int64_t count =
        antialiases
            ? std::min(ConvertNumber<int64_t>(std::max(ratio, 1.0F) * static_cast<float>(taps) + 2),
                       input)
            : taps;
    Require(Elements(Shape{count, output}) <= 1 << 24, "it cannot resize {} pixels to {}", input,
            output);
    Ints places;
    Reals factors;
    for (int64_t i = 0; i < output; ++i) {
      Weights weights = WeightsAt(i);
      weights.resize(count, {weights.empty() ? 0 : weights.back().first, 0});
      for (const auto& [place, weight] : weights) {
        places.push_back(std::clamp<int64_t>(place, 0, input - 1));
        factors.push_back(weight);
      }
    }
    if (taps == 1) return IndexSelect(x, dim, x.builder().Indices(places, {output}));
    Shape shape = {output, count};
    const Expr picked = IndexSelect(x, dim, x.builder().Indices(places, shape));
    shape.resize(x.rank() - dim + 1, 1);
    return Sum(picked * x.builder().Floats(factors, shape), {dim + 1});
  }
};

Resizing ResizingOf(AtenCall& c, int dim) {
  const auto is = [&](const char* kind) { return c.op().find(kind) != std::string::npos; };
  const int count = c.Self().rank() - 2;
  const Reals factors = c.RealList("scale_factors");
  const double factor =
      std::ssize(factors) == count
          ? factors[dim - 2]
          : c.Real(count == 1 ? "scales" : fmt::format("scales_{}", "dhw"[dim + 1 - count]), 0);
  Resizing resizing{.input = c.Self().size(dim),
                    .aligns_corners = c.Flag("align_corners"),
                    .taps = is("nearest") ? 1
                            : is("cubic") ? 4
                                          : 2,
                    .is_exact = is("exact"),
                    .antialiases = is("_aa")};
  resizing.output = c.Has("output_size")
                        ? c.Sizes("output_size", count)[dim - 2]
                        : ConvertNumber<int64_t>(static_cast<double>(resizing.input) * factor);
  const auto from = static_cast<float>(resizing.input);
  const auto to = static_cast<float>(resizing.output);
  resizing.ratio = resizing.aligns_corners ? (to > 1 ? (from - 1) / (to - 1) : 0)
                   : factor > 0            ? static_cast<float>(1 / factor)
                                           : from / to;
  return resizing;
}

Expr Interpolate(AtenCall& c) {
  Expr x = c.Self();
  Require(x.rank() >= 3 && x.rank() <= 5, "its input must have from 3 to 5 dimensions");
  std::vector<Resizing> all;
  for (int dim = 2; dim < x.rank(); ++dim) all.push_back(ResizingOf(c, dim));
  const bool has_kernel =
      x.is_float() && all.size() == 2 && std::ranges::all_of(all, [](const Resizing& own) {
        return own.taps <= 2 && !own.is_exact && !own.antialiases && own.output > 1 &&
               (own.aligns_corners ||
                own.ratio == static_cast<float>(own.input) / static_cast<float>(own.output));
      });
  if (has_kernel) {
    return Apply(all[0].taps == 1 ? "nearest_interp_v2" : "bilinear_interp_v2", x,
                 {{"out_h", all[0].output},
                  {"out_w", all[1].output},
                  {"align_corners", all[0].aligns_corners},
                  {"align_mode", 0}});
  }
  for (int dim = 2; const Resizing& own : all) x = own.Of(x, dim++);
  return x;
}

class GridSampler {
 public:
  explicit GridSampler(AtenCall& c)
      : mode_(c.Int("interpolation_mode")),
        padding_(c.Int("padding_mode")),
        aligns_corners_(c.Flag("align_corners")) {}

  // The grid's last dimension starts with the coordinate along the input's last.
  Expr Sample(const Expr& x, const Expr& grid) const {
    Require(x.rank() <= 5 && grid.size(-1) == x.rank() - 2, "the grid does not fit the input");
    const Expr points = Regroup(grid, 1, -2, {1, -1});
    std::vector<Tap> taps = {{NumberFor(Cast(points, DType::kInt64), 0), NumberFor(x, 1)}};
    for (int dim = 2; dim < x.rank(); ++dim) {
      const auto size = static_cast<double>(x.size(dim));
      const std::vector<Tap> own = TapsAlong(Select(points, -1, x.rank() - 1 - dim), size);
      for (const Tap& outer : std::exchange(taps, {})) {
        for (const Tap& inner : own)
          taps.push_back({outer.place * size + inner.place, outer.weight * inner.weight});
      }
    }
    Expr total;
    for (const Tap& tap : taps) {
      const Expr term = Gather(Regroup(x, 2, -1, {-1}), 2, tap.place) * tap.weight;
      total = total ? total + term : term;
    }
    return Regroup(total, 2, 2, {grid.shape().begin() + 1, grid.shape().end() - 1});
  }

 private:
  enum { kLinear, kNearest, kCubic };
  enum { kZeros, kBorder, kReflection };

  struct Tap {
    Expr place;
    Expr weight;
  };

  Expr Bounded(Expr place, double size) const {
    if (padding_ == kZeros) return place;
    const double low = aligns_corners_ ? 0 : -0.5;
    if (const double span = size - 1 - 2 * low; padding_ == kReflection && span > 0)
      place = span + low - Abs(Remainder(place - low, NumberFor(place, 2 * span)) - span);
    return Apply("clip", place, {{"min", 0.0}, {"max", size - 1}});
  }

  std::vector<Tap> TapsAlong(const Expr& coordinate, double size) const {
    Expr place = aligns_corners_ ? (coordinate + 1) * ((size - 1) / 2)
                                 : Affine(coordinate + 1, size / 2, -0.5);
    if (mode_ != kCubic) place = Bounded(place, size);
    const Expr low = Floor(Detach(place));
    const Expr t = place - low;
    std::vector<Tap> taps = {{low, 1 - t}, {low + 1, t}};
    if (mode_ == kNearest) taps = {{Round(place), FullLike(place, 1)}};
    if (mode_ == kCubic) {
      taps = {{low - 1, FarCubic(t + 1, -0.75)},
              {low, NearCubic(t, -0.75)},
              {low + 1, NearCubic(1 - t, -0.75)},
              {low + 2, FarCubic(2 - t, -0.75)}};
    }
    for (Tap& tap : taps) {
      const Expr at = mode_ == kCubic ? Bounded(tap.place, size) : tap.place;
      tap = {AtMost(AtLeast(Cast(at, DType::kInt64), 0), size - 1),
             tap.weight * Float((at >= 0) & (at < size))};
    }
    return taps;
  }

  int64_t mode_;
  int64_t padding_;
  bool aligns_corners_;
};

Expr AffineGrid(AtenCall& c) {
  const Shape size = c.IntList("size");
  Require(size.size() == 4 || size.size() == 5, "its size must have 4 or 5 entries");
  const Shape space(size.begin() + 2, size.end());
  const auto count = static_cast<int>(space.size());
  Exprs coordinates;
  for (int dim = count - 1; dim >= 0; --dim) {
    const auto length = static_cast<double>(space[dim]);
    const double step = 2 / (c.Flag("align_corners") && length > 1 ? length - 1 : length);
    const Expr along =
        Affine(Float(c.builder().Arange(space[dim])), step, -step * (length - 1) / 2);
    coordinates.push_back(Reshape(Expand(Along(along, dim, count), space), {-1, 1}));
  }
  coordinates.push_back(FullLike(coordinates[0], 1));
  return Regroup(Matmul(Cat(coordinates, 1), Transpose(c.Tensor("theta"), 1, 2)), 1, 1, space);
}

}  // namespace

void AddResampling(AtenLowerings& ops) {
  ops.Add(
      "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
      "_upsample_nearest_exact2d "
      "_upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d "
      "upsample_bicubic2d "
      "_upsample_bilinear2d_aa _upsample_bicubic2d_aa",
      Interpolate);
  ops.Add("grid_sampler grid_sampler_2d grid_sampler_3d",
          [](AtenCall& c) { return GridSampler(c).Sample(c.Self(), c.Tensor("grid")); });
  ops.Add("affine_grid_generator", AffineGrid);
}

}  // namespace shakedown::aten
