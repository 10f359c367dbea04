#include "tuner/profile/collective_waits.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace shakedown {
namespace {

// A straggler makes the others wait for this share of the step more than it does itself, and waits
// less than they do in this share of the steps.
constexpr double kLeastStragglerLead = 0.1;
constexpr double kLeastStragglingSteps = 0.75;

// A group by its members and its number, and for a send its two ends.
using Channel = std::tuple<std::vector<int>, int, int, int>;

// By channel and by the rank's position in the list of profiles: the launch that makes each call.
using ChannelCalls = std::map<Channel, std::map<size_t, std::vector<size_t>>>;

ChannelCalls CallsInStep(const std::vector<RankProfile>& profiles, size_t step) {
  ChannelCalls calls;
  for (size_t position = 0; position < profiles.size(); ++position) {
    const RankProfile& profile = profiles[position];
    for (size_t i = 0; i < profile.launches.size(); ++i) {
      const ProfiledLaunch& launch = profile.launches[i];
      if (launch.members.empty() || profile.durations[step][i] < 0) continue;
      const auto add = [&](int from, int to, int count) {
        std::vector<size_t>& list =
            calls[{launch.members, launch.group_number, from, to}][position];
        list.insert(list.end(), count, i);
      };
      add(launch.peer < 0 ? -1 : profile.rank, launch.peer, launch.sent);
      if (launch.peer >= 0) add(launch.peer, profile.rank, launch.received);
    }
  }
  return calls;
}

struct LastArrival {
  int64_t time = INT64_MIN;
  int rank = -1;
};

// By position and by launch: the last to arrive of the ranks that the launch needs.
std::vector<std::map<size_t, LastArrival>> LastArrivals(const std::vector<RankProfile>& profiles,
                                                        size_t step) {
  std::vector<std::map<size_t, LastArrival>> arrivals(profiles.size());
  for (const auto& [channel, by_position] : CallsInStep(profiles, step)) {
    std::vector<LastArrival> of_call;
    for (const auto& [position, launches] : by_position) {
      of_call.resize(std::max(of_call.size(), launches.size()));
      for (size_t call = 0; call < launches.size(); ++call) {
        const LastArrival own{profiles[position].starts[step][launches[call]],
                              profiles[position].rank};
        of_call[call] = std::ranges::max(of_call[call], own, {}, &LastArrival::time);
      }
    }
    for (const auto& [position, launches] : by_position) {
      for (size_t call = 0; call < launches.size(); ++call) {
        LastArrival& last = arrivals[position][launches[call]];
        last = std::ranges::max(last, of_call[call], {}, &LastArrival::time);
      }
    }
  }
  return arrivals;
}

template <typename Figure>
double MedianOfOthers(const std::vector<RankTimes>& ranks, const RankTimes& own,
                      const Figure& figure) {
  std::vector<double> figures;
  for (const RankTimes& rank : ranks) {
    if (&rank != &own) figures.push_back(figure(rank));
  }
  std::ranges::sort(figures);
  return std::midpoint(figures[(figures.size() - 1) / 2], figures[figures.size() / 2]);
}

// Waits pass from rank to rank, so the last to arrive may itself have been waiting. The cause is
// the rank that waits least.
std::optional<Straggler> FindStraggler(const std::vector<RankTimes>& ranks) {
  if (ranks.size() < 2) return std::nullopt;
  const auto waiting = [](const RankTimes& rank) {
    return rank.phase_seconds[static_cast<size_t>(Phase::kCommunication)];
  };
  const RankTimes& slowest = *std::ranges::min_element(ranks, {}, waiting);
  Straggler found{slowest.rank, MedianOfOthers(ranks, slowest, waiting) - waiting(slowest)};
  double straggling = 0;
  for (size_t step = 0; step < slowest.communication_seconds.size(); ++step) {
    const auto in_step = [&](const RankTimes& rank) { return rank.communication_seconds[step]; };
    if (in_step(slowest) < MedianOfOthers(ranks, slowest, in_step)) ++straggling;
  }
  if (found.seconds < kLeastStragglerLead * slowest.step_seconds ||
      straggling <
          kLeastStragglingSteps * static_cast<double>(slowest.communication_seconds.size()))
    return std::nullopt;

  for (const auto& entry : slowest.ops) {
    const double excess =
        entry.second.computing_seconds - MedianOfOthers(ranks, slowest, [&](const RankTimes& rank) {
          const auto same = rank.ops.find(entry.first);
          return same == rank.ops.end() ? 0 : same->second.computing_seconds;
        });
    if (excess <= found.op_seconds) continue;
    found.op = entry.first;
    found.op_seconds = excess;
  }
  return found;
}

}  // namespace

CollectiveRow::OnRank CollectiveRow::Mean() const {
  OnRank mean;
  for (const auto& [rank, times] : by_rank) {
    for (const auto figure :
         {&OnRank::wait_seconds, &OnRank::transfer_seconds, &OnRank::exposed_seconds})
      mean.*figure += times.*figure / static_cast<double>(by_rank.size());
  }
  return mean;
}

CollectiveWaits WaitsAtCollectives(const std::vector<RankProfile>& profiles,
                                   const std::vector<RankTimes>& times) {
  CollectiveWaits waits{.straggler = FindStraggler(times)};
  std::map<std::string, CollectiveRow> rows;
  std::map<std::string, std::map<int, double>> caused_at;
  const size_t steps = profiles.front().starts.size();
  const double per_step = 1e-9 / static_cast<double>(steps);
  for (size_t step = 0; step < steps; ++step) {
    const auto arrivals = LastArrivals(profiles, step);
    for (size_t position = 0; position < profiles.size(); ++position) {
      const RankProfile& profile = profiles[position];
      for (const auto& [launch, last] : arrivals[position]) {
        const int64_t duration = profile.durations[step][launch];
        const int64_t wait = std::min(last.time - profile.starts[step][launch], duration);
        const std::string name = NameOfOp(profile.launches[launch]);
        CollectiveRow::OnRank& own = rows[name].by_rank[profile.rank];
        own.wait_seconds += per_step * static_cast<double>(wait);
        own.transfer_seconds += per_step * static_cast<double>(duration - wait);
        if (wait > 0) caused_at[name][last.rank] += per_step * static_cast<double>(wait);
      }
    }
  }
  for (size_t position = 0; position < profiles.size(); ++position) {
    const RankProfile& profile = profiles[position];
    waits.caused_seconds[profile.rank] = 0;
    std::map<std::string, double> bytes;
    for (size_t i = 0; i < profile.launches.size(); ++i) {
      const auto row = rows.find(NameOfOp(profile.launches[i]));
      if (row == rows.end()) continue;
      row->second.by_rank[profile.rank].exposed_seconds += times[position].launch_seconds[i];
      row->second.bytes =
          std::max(row->second.bytes, bytes[row->first] += profile.launches[i].bytes);
    }
  }
  for (auto& [name, row] : rows) {
    row.name = name;
    for (double longest = 0; const auto& [rank, seconds] : caused_at[name]) {
      waits.caused_seconds[rank] += seconds;
      if (seconds > longest) row.last_rank = rank;
      longest = std::max(longest, seconds);
    }
    waits.collectives.push_back(std::move(row));
  }
  std::ranges::stable_sort(waits.collectives, std::greater(),
                           [](const CollectiveRow& row) { return row.Mean().exposed_seconds; });
  return waits;
}

}  // namespace shakedown
