#include "runtime/stream_order.h"

#include <algorithm>
#include <map>
#include <utility>

namespace shakedown {
namespace {

constexpr int kNone = -1;

// For each byte, the last piece of work to have touched it in one way.
class LastTouch {
 public:
  int Latest(ByteRange range) const {
    int latest = kNone;
    for (auto run = std::prev(runs_.upper_bound(range.data()));
         run != runs_.end() && run->first < range.data() + range.size(); ++run) {
      latest = std::max(latest, run->second);
    }
    return latest;
  }

  void Set(ByteRange range, int work) {
    const std::byte* const end = range.data() + range.size();
    const int after = std::prev(runs_.upper_bound(end))->second;
    runs_.erase(runs_.lower_bound(range.data()), runs_.upper_bound(end));
    runs_[end] = after;
    runs_[range.data()] = work;
  }

 private:
  // Each entry holds from its address up to the next one's.
  std::map<const std::byte*, int> runs_ = {{nullptr, kNone}};
};

struct StreamHistory {
  LastTouch reads;
  LastTouch writes;

  int LatestConflict(const Footprint& footprint) const {
    int latest = kNone;
    for (const ByteRange range : footprint.reads) latest = std::max(latest, writes.Latest(range));
    for (const ByteRange range : footprint.writes) {
      latest = std::max({latest, writes.Latest(range), reads.Latest(range)});
    }
    return latest;
  }
};

// A piece of work with the events around it.
struct Ordered {
  Stream stream;
  std::vector<int> awaited;
  Launch launch;
  Phase phase = Phase::kIdle;
  int recorded = kNone;
};

}  // namespace

std::vector<std::vector<int>> WaitsOf(const std::vector<StreamWork>& work) {
  std::array<StreamHistory, kStreamCount> histories;
  // By waiting stream and awaited one: how far the first has waited already.
  std::array<std::array<int, kStreamCount>, kStreamCount> covered{};
  for (auto& row : covered) row.fill(kNone);

  std::vector<std::vector<int>> waits(work.size());
  for (int i = 0; i < std::ssize(work); ++i) {
    const auto own = static_cast<int>(work[i].stream);
    for (int other = 0; other < kStreamCount; ++other) {
      const int latest = other == own ? kNone : histories[other].LatestConflict(work[i].footprint);
      if (latest > covered[own][other]) waits[i].push_back(covered[own][other] = latest);
    }
    for (const ByteRange range : work[i].footprint.reads) histories[own].reads.Set(range, i);
    for (const ByteRange range : work[i].footprint.writes) histories[own].writes.Set(range, i);
  }
  return waits;
}

std::vector<int> EarliestPlaces(const std::vector<StreamWork>& work) {
  StreamHistory history;
  std::vector<int> places(work.size());
  // An update must not make the backward pass wait for a collective.
  int last_collective = kNone;
  for (int i = 0; i < std::ssize(work); ++i) {
    const Footprint& footprint = work[i].footprint;
    if (work[i].stream != Stream::kCompute) last_collective = i;
    const int after = history.LatestConflict(footprint);
    const bool moves = work[i].phase == Phase::kOptimizer && last_collective == kNone &&
                       after != kNone && work[after].phase != Phase::kForward;
    places[i] = moves ? after : i;
    for (const ByteRange range : footprint.reads)
      history.reads.Set(range, std::max(places[i], history.reads.Latest(range)));
    for (const ByteRange range : footprint.writes) history.writes.Set(range, places[i]);
  }
  return places;
}

Launch OnStreams(std::vector<StreamWork> work, Streams& streams, const Laps& laps) {
  const std::vector<std::vector<int>> waits = WaitsOf(work);
  // The first entry is where the other streams fork from, and the last where they join.
  std::vector<Ordered> list = {{Stream::kCompute}};
  const auto event_after = [&](size_t entry) {
    if (list[entry].recorded == kNone) list[entry].recorded = streams.NewEvent();
    return list[entry].recorded;
  };
  std::map<Stream, size_t> last_of_side_stream;
  for (size_t i = 0; i < work.size(); ++i) {
    Ordered ordered{work[i].stream, {}, std::move(work[i].launch), work[i].phase};
    if (ordered.stream != Stream::kCompute) {
      if (!last_of_side_stream.contains(ordered.stream)) ordered.awaited.push_back(event_after(0));
      last_of_side_stream[ordered.stream] = list.size();
    }
    for (const int earlier : waits[i]) ordered.awaited.push_back(event_after(earlier + 1));
    list.push_back(std::move(ordered));
  }
  Ordered join{Stream::kCompute};
  for (const auto& [stream, last] : last_of_side_stream) join.awaited.push_back(event_after(last));
  list.push_back(std::move(join));

  return [&streams, laps, list = std::move(list)] {
    Phase phase = Phase::kIdle;
    const auto enter = [&](Phase next) {
      if (next != phase) laps(std::exchange(phase, next));
    };
    try {
      for (const Ordered& ordered : list) {
        const bool computes = ordered.stream == Stream::kCompute;
        streams.Select(ordered.stream);
        if (computes && !ordered.awaited.empty()) enter(Phase::kCommunication);
        for (const int event : ordered.awaited) streams.Await(event);
        if (computes) enter(ordered.phase);
        if (ordered.launch) ordered.launch();
        if (ordered.recorded != kNone) streams.Record(ordered.recorded);
      }
    } catch (...) {
      streams.Select(Stream::kCompute);
      throw;
    }
  };
}

}  // namespace shakedown
