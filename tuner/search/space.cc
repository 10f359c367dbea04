#include "tuner/search/space.h"

#include <algorithm>
#include <numeric>

#include "base/strings.h"

namespace shakedown {
namespace {

using TensorMode = Strategy::TensorMode;

constexpr std::array kKeysOfMesh = {"dp", "tp", "tp_mode", "tp_depth", "cp", "pp"};

bool IsKeyOfMesh(const std::string& key) { return std::ranges::count(kKeysOfMesh, key) > 0; }

Ints DivisorsOf(int64_t number) {
  Ints divisors;
  for (int64_t i = 1; i * i <= number; ++i) {
    if (number % i == 0) divisors.insert(divisors.end(), {i, number / i});
  }
  std::ranges::sort(divisors);
  divisors.erase(std::unique(divisors.begin(), divisors.end()), divisors.end());
  return divisors;
}

// Every way to lay out `tp` ranks. With a depth of one, 2.5D would be 2D again.
std::vector<Strategy> GridsOf(int64_t tp) {
  std::vector<Strategy> grids = {{.tp = tp}};
  for (int64_t side = 2; side * side <= tp; ++side) {
    if (side * side * side == tp) grids.push_back({.tp = tp, .tp_mode = TensorMode::k3d});
    if (tp % (side * side) != 0) continue;
    const int64_t depth = tp / (side * side);
    if (depth <= side)
      grids.push_back({.tp = tp,
                       .tp_mode = depth == 1 ? TensorMode::k2d : TensorMode::k25d,
                       .tp_depth = depth});
  }
  return grids;
}

// All at once, and the divisors that are at most half of the last one taken.
Ints MicroBatchesOf(int64_t share) {
  Ints sizes = {0};
  Ints divisors = DivisorsOf(share);
  for (int64_t last = share; !divisors.empty(); divisors.pop_back()) {
    if (2 * divisors.back() <= last) sizes.push_back(last = divisors.back());
  }
  return sizes;
}

// Builds the list one key at a time. Each key takes the values that the user named, or else those
// that are worth trying beside the keys before it.
class Listing {
 public:
  explicit Listing(const Space& space) : space_(space) {}

  std::vector<Strategy> Run() && {
    ListMeshes();
    // A mesh that cannot apply, or has stages of less than a layer, is listed once.
    std::vector<Strategy> hopeless;
    std::erase_if(all_, [&](const Strategy& one) {
      if (IsHopeless(one) && one.cp == 1) hopeless.push_back(one);
      return IsHopeless(one) && (one.cp == 1 || !Names("cp"));
    });
    VaryWithinMesh();
    VaryPipeline();
    VaryMemory();
    std::erase_if(all_, [](const Strategy& one) { return !KeysGoTogether(one); });
    all_.insert(all_.end(), hopeless.begin(), hopeless.end());
    return std::move(all_);
  }

 private:
  // With fewer tokens on a rank, memory is no reason to shard the sequence.
  static constexpr int64_t kLeastContextTokens = 2048;
  // With more tokens in a micro-batch, no kernel is any faster.
  static constexpr int64_t kMostTokensAtOnce = 65'536;
  // A longer ring takes more launches than its overlap can be worth.
  static constexpr int64_t kLongestRing = 32;
  // A longer pipeline is tried only with enough micro-batches to fill it, or with the most that
  // there can be.
  static constexpr int64_t kShortPipeline = 2;
  static constexpr int64_t kLongestShardedPipeline = 4;

  static bool KeysGoTogether(const Strategy& strategy) {
    try {
      CheckKeys(strategy);
      return true;
    } catch (const Error&) {
      return false;
    }
  }
  static bool IsGrid(const Strategy& s) { return s.tp_mode != TensorMode::k1d; }
  bool Names(const char* key) const { return space_.only.contains(key); }
  int64_t ShareOf(const Strategy& s) const {
    return std::max<int64_t>(space_.batch_size / s.dp, 1);
  }
  int64_t MicroBatches(const Strategy& s) const {
    return s.micro_batch > 0 ? ShareOf(s) / s.micro_batch : 1;
  }

  template <typename T>
  void Vary(const char* key, T Strategy::*member,
            const std::function<std::vector<T>(const Strategy&)>& usual) {
    std::vector<T> named;
    for (const std::string& value : Names(key) ? space_.only.at(key) : Strings()) {
      Strategy one;
      if (!value.empty()) SetKey(one, fmt::format("{}={}", key, value));
      named.push_back(one.*member);
    }
    for (const Strategy& base : std::exchange(all_, {})) {
      for (const T& value : Names(key) ? named : usual(base))
        all_.emplace_back(base).*member = value;
    }
  }

  // Data parallelism shares the same work with less traffic, as long as there are samples to share.
  bool IsWorthContext(const Strategy& s) const {
    if (s.cp == 1 || Names("cp") || Names("cp_mode")) return true;
    const bool lacks_samples =
        space_.batch_size % s.dp == 0 && std::gcd(space_.batch_size / s.dp, s.cp) == 1;
    return !IsGrid(s) && space_.sequence > 0 && space_.sequence % s.cp == 0 &&
           (lacks_samples || space_.sequence / s.cp >= kLeastContextTokens);
  }

  bool IsHopeless(const Strategy& s) const {
    const bool is_restricted = std::ranges::any_of(
        space_.only, [](const auto& entry) { return !IsKeyOfMesh(entry.first); });
    return !is_restricted &&
           (space_.batch_size % s.dp != 0 || (!IsGrid(s) && space_.heads % s.tp != 0) ||
            (space_.layers > 0 && s.pp > space_.layers + 2));
  }

  void ListMeshes() {
    for (const int64_t pp : DivisorsOf(space_.ranks)) {
      for (const int64_t tp : DivisorsOf(space_.ranks / pp)) {
        for (Strategy strategy : GridsOf(tp)) {
          for (const int64_t cp : DivisorsOf(space_.ranks / pp / tp)) {
            strategy.pp = pp;
            strategy.cp = cp;
            strategy.dp = space_.ranks / pp / tp / cp;
            strategy.precision = space_.precision;
            if (IsWorthContext(strategy)) all_.push_back(strategy);
          }
        }
      }
    }
    for (const char* key : kKeysOfMesh) {
      if (!Names(key)) continue;
      std::erase_if(all_, [&](const Strategy& one) {
        return std::ranges::count(space_.only.at(key), ValueOf(one, key)) == 0;
      });
    }
  }

  void VaryWithinMesh() {
    // With two samples at a time, twice the replicas would do what twice the cp does.
    Vary<int64_t>("micro_batch", &Strategy::micro_batch, [&](const Strategy& s) {
      Ints sizes = MicroBatchesOf(ShareOf(s));
      const int64_t least = sizes.back();
      if (s.cp > 1 && !Names("cp")) return Ints{least};
      // Plain data parallelism stays, since everything is compared with it.
      std::erase_if(sizes, [&](int64_t size) {
        const int64_t samples = size == 0 ? ShareOf(s) : size;
        const bool starves_pipeline = s.pp > kShortPipeline && samples * s.pp > ShareOf(s);
        return size != least &&
               (starves_pipeline || samples * space_.sequence / s.cp > kMostTokensAtOnce) &&
               (size > 0 || s.dp < s.ranks());
      });
      return sizes;
    });
    Vary<ContextMode>("cp_mode", &Strategy::cp_mode, [&](const Strategy& s) {
      std::vector modes = {ContextMode::kAllGather};
      if (s.cp > 1 && s.cp <= kLongestRing) modes.push_back(ContextMode::kRing);
      if (s.cp > 1 && space_.heads % (s.cp * s.tp) == 0) modes.push_back(ContextMode::kUlysses);
      return modes;
    });
    Vary<int64_t>("ep", &Strategy::ep, [&](const Strategy& s) {
      return space_.experts == 0 || IsGrid(s) ? Ints{1}
                                              : DivisorsOf(std::gcd(s.dp * s.cp, space_.experts));
    });
    // A capacity can overflow, so it is searched only on request.
    Vary<double>("ep_capacity", &Strategy::ep_capacity,
                 [](const Strategy&) { return std::vector{0.0}; });
    // Whoever shards the sequence or the experts is short of memory, which sp saves at little cost.
    Vary<int64_t>("sp", &Strategy::sp, [&](const Strategy& s) {
      const int64_t samples = ShareOf(s) / std::max<int64_t>(MicroBatches(s), 1);
      const bool applies = s.tp > 1 && !IsGrid(s) && space_.sequence > 0 &&
                           (samples % s.tp == 0 || space_.sequence / s.cp % s.tp == 0);
      return !applies ? Ints{0} : s.cp > 1 || s.ep > 1 ? Ints{1} : Ints{0, 1};
    });
  }

  // The other schedules gain only on a pipeline that its micro-batches fill.
  void VaryPipeline() {
    using Pipeline = Strategy::Pipeline;
    const auto fills = [&](const Strategy& s) {
      return s.pp > 1 && MicroBatches(s) >= s.pp && !IsGrid(s);
    };
    Vary<Pipeline>("schedule", &Strategy::schedule, [&](const Strategy& s) {
      return fills(s) || Names("vpp")
                 ? std::vector{Pipeline::k1f1b, Pipeline::kInterleaved, Pipeline::kZeroBubble}
                 : std::vector{Pipeline::k1f1b};
    });
    Vary<int64_t>("vpp", &Strategy::vpp, [&](const Strategy& s) {
      if (s.schedule != Pipeline::kInterleaved) return Ints{1};
      // A stage has at least a layer, on average. The embedding and the head count as one each.
      Ints chunks;
      for (int64_t count = 2; count <= 8 && count * s.pp <= space_.layers + 2; count *= 2)
        chunks.push_back(count);
      return MicroBatches(s) % s.pp == 0 || Names("schedule") ? chunks : Ints();
    });
  }

  void VaryMemory() {
    // Without micro-batches, ZeRO's stages 1 and 2 are the same program. Stages 2 and 3 communicate
    // in each micro-batch, which a long pipeline's finer schedules cannot make up for.
    Vary<int64_t>("zero", &Strategy::zero, [&](const Strategy& s) {
      if (s.dp * s.cp > 1 && s.pp > kLongestShardedPipeline &&
          s.schedule != Strategy::Pipeline::k1f1b)
        return Ints{0, 1};
      return s.dp * s.cp == 1 ? Ints{0} : s.micro_batch == 0 ? Ints{0, 1, 3} : Ints{0, 1, 2, 3};
    });
    Vary<int64_t>("dp_shard", &Strategy::dp_shard, [&](const Strategy& s) {
      const int64_t in_node = space_.devices_per_node / s.tp / s.cp;
      return s.zero > 0 && in_node > 1 && in_node < s.dp ? Ints{0, in_node} : Ints{0};
    });
    Vary<Recomputation>("recompute", &Strategy::recompute, [](const Strategy&) {
      using enum Recomputation::Kind;
      return std::vector<Recomputation>{{}, {kSelective}, {kAuto}, Strategy::kFullRecomputation};
    });
    // Sharding frees the same memory faster than offloading does, so that comes first.
    Vary<Offload>("offload", &Strategy::offload, [&](const Strategy& s) {
      const bool is_sharded = s.dp * s.cp == 1 || (s.zero == 3 && s.dp_shard == 0);
      return space_.offloads && is_sharded && s.schedule == Strategy::Pipeline::k1f1b
                 ? std::vector{Offload::kNone, Offload::kOptimizer, Offload::kAll}
                 : std::vector{Offload::kNone};
    });
    // It changes the numbers, so it is searched only on request.
    Vary<DType>("reduce_dtype", &Strategy::reduce_dtype, [&](const Strategy& s) {
      return space_.reduces_in_bf16 && s.zero > 0 ? std::vector{DType::kFloat32, DType::kBFloat16}
                                                  : std::vector{DType::kFloat32};
    });
  }

  const Space& space_;
  std::vector<Strategy> all_;
};

}  // namespace

void Space::TakeSizesOf(const ModelOutline& model) {
  batch_size = model.batch_size;
  heads = model.heads;
  sequence = model.sequence;
  experts = model.experts;
  layers = model.layers;
}

void Space::Restrict(std::string_view text) {
  for (const std::string& setting : Split(text, ',')) {
    if (setting.empty()) continue;
    const Strings sides = Split(setting, '=');
    Require(sides.size() == 2 && !sides[1].empty(),
            "'{}' is not of the form key=value:value, as in zero=0:1", setting);
    for (const std::string& value : Split(sides[1], ':')) {
      Strategy one;
      const std::string key = SetKey(one, sides[0] + "=" + value);
      Require(key != "precision", "the precision is fixed for a search; give it with --precision");
      if (std::ranges::count(only[key], ValueOf(one, key)) == 0)
        only[key].push_back(ValueOf(one, key));
    }
  }
}

std::vector<Strategy> Space::List() const { return Listing(*this).Run(); }

}  // namespace shakedown
