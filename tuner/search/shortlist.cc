#include "tuner/search/shortlist.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/strings.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

using PrunedBy = Candidate::PrunedBy;

double PredictedSpeed(const Candidate* one) { return *one->predicted_samples_per_second; }

bool IsAutomatic(const Candidate& one) {
  return one.strategy.recompute.kind == Recomputation::Kind::kAuto;
}

bool IsSimpler(const Candidate* a, const Candidate* b) {
  return std::pair(Complexity(a->strategy), -PredictedSpeed(a)) <
         std::pair(Complexity(b->strategy), -PredictedSpeed(b));
}

class Shortlist {
 public:
  using List = std::vector<Candidate*>;

  Shortlist(std::vector<Candidate>& candidates, int64_t limit,
            const std::function<void(const List&)>& plan)
      : limit_(limit), plan_(plan) {
    for (Candidate& one : candidates) {
      if (one.status != Candidate::Status::kOk) continue;
      by_speed_.push_back(&one);
      // `auto` is listed soon after the same strategy without recomputation.
      Strategy plain = one.strategy;
      plain.recompute = {};
      const auto near = by_speed_.rbegin() + std::min<int64_t>(std::ssize(by_speed_), kNear);
      const auto twin = std::ranges::find(by_speed_.rbegin(), near, plain, &Candidate::strategy);
      if (IsAutomatic(one) && twin != near) twins_[&one] = *twin;
    }
    std::ranges::stable_sort(by_speed_, std::greater(), PredictedSpeed);
    by_simplicity_ = by_speed_;
    std::ranges::stable_sort(by_simplicity_, {},
                             [](const Candidate* one) { return Complexity(one->strategy); });
  }

  void Run(int64_t plans) {
    if (plans >= std::ssize(by_speed_)) PlanEverything();
    while (PlanNext(Needed())) {
    }
    // An estimate can be a little too high, and the answer names what comes closest.
    List smallest = by_speed_;
    std::ranges::stable_sort(smallest, {}, [](const Candidate* one) {
      return std::pair(IsAutomatic(*one), one->prediction->bytes);
    });
    std::erase_if(smallest, [](const Candidate* one) { return one->prediction->is_too_long; });
    smallest.resize(std::min<size_t>(smallest.size(), 2));
    if (std::ranges::none_of(by_speed_, Fits)) PlanNext(smallest);
    // Predictions err most between meshes, so the best of each comes before the second of any.
    for (const bool firsts : {true, false}) {
      while (PlanNext(Fastest(plans - planned_, firsts))) {
      }
    }
    for (Candidate* const one : by_speed_) Settle(*one);
  }

 private:
  static constexpr int64_t kNear = 16;

  static bool IsUnplanned(const Candidate* one) {
    return one->status == Candidate::Status::kOk && !one->memory;
  }
  static bool Fits(const Candidate* one) {
    return one->status == Candidate::Status::kOk && one->memory;
  }

  const Candidate* TwinOf(const Candidate* one) const {
    const auto found = twins_.find(one);
    return found == twins_.end() ? nullptr : found->second;
  }

  // The estimates err alike for strategies that differ only in how they hold their weights.
  static auto FamilyOf(const Strategy& s) {
    return std::tuple(s.tp, s.tp_mode, s.sp, s.cp, s.ep, s.pp, s.vpp, s.schedule, s.micro_batch,
                      s.recompute.kind);
  }

  int64_t Estimate(const Candidate* one) const {
    const auto known = underestimates_.find(FamilyOf(one->strategy));
    return one->prediction->bytes + (known == underestimates_.end() ? 0 : known->second);
  }

  // Estimates tend to be a little high, so those just over the limit get a plan, until a few have
  // failed.
  int64_t Allowance(const Candidate* one) const {
    constexpr int kMostMisses = 2;
    return misses_ < kMostMisses && !underestimates_.contains(FamilyOf(one->strategy))
               ? limit_ + limit_ / 8
               : limit_;
  }

  bool IsHopeful(const Candidate* one) const {
    if (!IsUnplanned(one)) return Fits(one);
    if (one->prediction->is_too_long || Estimate(one) > Allowance(one)) return false;
    // Its twin stands for it.
    const Candidate* const twin = TwinOf(one);
    return twin == nullptr || !IsHopeful(twin);
  }

  List Needed() const {
    const auto hopeful = [&](const Candidate* one) { return IsHopeful(one); };
    const auto fastest = std::ranges::find_if(by_speed_, hopeful);
    if (fastest == by_speed_.end()) return {};
    const auto ties = [&](const Candidate* one) {
      return PredictedSpeed(one) >= (1 - kPredictedTie) * PredictedSpeed(*fastest) &&
             IsHopeful(one);
    };
    return {*std::ranges::find_if(by_simplicity_, ties),
            *std::ranges::find_if(by_simplicity_, hopeful)};
  }

  List Fastest(int64_t count, bool of_each_mesh) const {
    List next;
    std::set<std::string> meshes;
    for (Candidate* const one : by_speed_) {
      // Half of the plans are left for the fastest, whatever their meshes.
      if (std::ssize(next) >= count || std::ssize(meshes) > (planned_ + count) / 2) break;
      if (!IsHopeful(one) ||
          (of_each_mesh && !meshes.insert(ToString(MeshShapeOf(one->strategy))).second))
        continue;
      if (IsUnplanned(one)) next.push_back(one);
    }
    return next;
  }

  void PlanEverything() {
    for (const bool automatic : {false, true}) {
      List next;
      std::ranges::copy_if(by_speed_, std::back_inserter(next), [&](const Candidate* one) {
        const Candidate* const twin = TwinOf(one);
        return IsAutomatic(*one) == automatic && (twin == nullptr || !Fits(twin));
      });
      PlanNext(next);
    }
  }

  // Returns whether any of them was still to be planned.
  bool PlanNext(const List& wanted) {
    List next;
    std::set<const Candidate*> seen;
    std::ranges::copy_if(wanted, std::back_inserter(next), [&](const Candidate* one) {
      return IsUnplanned(one) && seen.insert(one).second;
    });
    plan_(next);
    planned_ += std::ssize(next);
    for (Candidate* const one : next) {
      if (one->memory && !Fits(one)) {
        ++misses_;
        int64_t& known = underestimates_[FamilyOf(one->strategy)];
        known = std::max(known, one->memory->total - one->prediction->bytes);
      }
      if (!twins_.contains(one) || !Fits(one) || !one->recomputed.empty()) continue;
      Candidate& twin = *twins_.at(one);
      twin.memory = std::exchange(one->memory, {});
      twin.memory_profile = one->memory_profile;
      twin.counts = std::exchange(one->counts, {});
    }
    return !next.empty();
  }

  void Settle(Candidate& one) const {
    if (!IsUnplanned(&one)) return;
    const Candidate* const twin = TwinOf(&one);
    if (twin != nullptr && Fits(twin)) {
      one.Prune(PrunedBy::kNotTried,
                "it fits without recomputation, so it is the same as recompute=none");
    } else if (one.prediction->is_too_long) {
      one.Prune(PrunedBy::kMemory,
                fmt::format("its step would be past the limit of {} ops", kMaxUnrolledOps));
    } else if (Estimate(&one) > limit_) {
      one.Prune(PrunedBy::kMemory, DoesNotFit("about " + FormatBytes(Estimate(&one)), limit_));
    } else {
      one.Prune(PrunedBy::kSlower, "not clearly faster");
    }
  }

  int64_t limit_;
  const std::function<void(const List&)>& plan_;
  List by_speed_;
  List by_simplicity_;
  // For `recompute=auto`, the same strategy without recomputation.
  std::map<const Candidate*, Candidate*> twins_;
  std::map<std::tuple<int64_t, Strategy::TensorMode, int64_t, int64_t, int64_t, int64_t, int64_t,
                      Strategy::Pipeline, int64_t, Recomputation::Kind>,
           int64_t>
      underestimates_;
  int64_t planned_ = 0;
  int misses_ = 0;
};

// The simplest of those that fit and have at least this speed.
const Candidate* SimplestFrom(const Ranking& ranking, double speed) {
  const Candidate* simplest = nullptr;
  for (const Candidate& one : ranking.candidates) {
    if (one.MayWin() && PredictedSpeed(&one) >= speed &&
        (simplest == nullptr || IsSimpler(&one, simplest)))
      simplest = &one;
  }
  return simplest;
}

}  // namespace

void PlanShortlist(std::vector<Candidate>& candidates, int64_t limit, int64_t plans,
                   const std::function<void(const std::vector<Candidate*>&)>& plan) {
  Shortlist(candidates, limit, plan).Run(plans);
}

void Recommend(Ranking& ranking) {
  ranking.Sort();
  if (ranking.best() == nullptr) return;
  double fastest = 0;
  for (const Candidate& one : ranking.candidates) {
    if (one.MayWin() ||
        (one.status == Candidate::Status::kPruned && one.pruned_by == PrunedBy::kSlower))
      fastest = std::max(fastest, PredictedSpeed(&one));
  }
  const auto first = ranking.candidates.begin();
  const double least = std::min((1 - kPredictedTie) * fastest, PredictedSpeed(ranking.best()));
  const auto simplest = first + (SimplestFrom(ranking, least) - ranking.best());
  for (auto faster = first; faster != simplest; ++faster) {
    ranking.tied.push_back(ToString(faster->strategy));
    faster->reason = "it is no simpler, and not clearly faster";
  }
  std::rotate(first, simplest, simplest + 1);
}

const Candidate* SimplestThatFits(const Ranking& ranking) { return SimplestFrom(ranking, 0); }

const Candidate* ClosestToFitting(const Ranking& ranking) {
  const Candidate* closest = nullptr;
  for (const Candidate& one : ranking.candidates) {
    if (one.memory && (closest == nullptr || one.memory->total < closest->memory->total))
      closest = &one;
  }
  return closest;
}

std::string DoesNotFit(const std::string& needed, int64_t limit) {
  if (needed == FormatBytes(limit))
    return fmt::format("it needs a little more than the {} that a rank can have", needed);
  return fmt::format("it needs {}, and a rank can have {}", needed, FormatBytes(limit));
}

}  // namespace shakedown
