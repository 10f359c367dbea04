#include "tuner/trial/collective_match.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/json.h"
#include "base/strings.h"
#include "comm/join/join_groups.h"
#include "graph/op_view.h"

namespace shakedown {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CollectiveCall, origin, group_id, signature, root, peer, members,
                                   sent, received)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CollectiveCalls, startup, step)

namespace {

// Only elements travel, so the ranks may give them different shapes.
Strings Payloads(const Program& program, const Values& values) {
  Strings payloads;
  for (const ValueId value : values) {
    const TensorType& type = program.type(value);
    payloads.push_back(fmt::format("{} {}", type.elements(), Name(type.dtype)));
  }
  return payloads;
}

std::vector<CollectiveCall> CallsIn(const Program& program) {
  std::vector<CollectiveCall> calls;
  ForEachOp(program.ops, [&](const Op& op) {
    if (!op.Is(Trait::kCollective)) return;
    const auto number = [&](const char* name, int64_t otherwise) {
      return op.attributes.contains(name) ? OpView(program, op).Int(name) : otherwise;
    };
    CollectiveCall call{.origin = Describe(program, op),
                        .group_id = number("ring_id", 0),
                        .root = number("root", number("root_id", -1)),
                        .peer = number("peer", -1),
                        .members = number("nranks", 0)};
    if (call.peer >= 0) {
      call.sent = Payloads(program, DataInputs(op));
      call.received = Payloads(program, Flatten(op.outputs));
      return calls.push_back(call);
    }
    if (op.Is(Trait::kBarrier)) {
      call.signature = op.def->name;
      return calls.push_back(call);
    }
    for (const std::string& payload : Payloads(program, DataInputs(op))) {
      call.signature = fmt::format("{} of {}", op.def->name, payload);
      if (call.root >= 0) call.signature += fmt::format(" with root {}", call.root);
      calls.push_back(call);
    }
  });
  return calls;
}

// The ranks' groups, told apart as JoinGroups does: by their members, and then by the order of
// their ids.
struct SharedGroups {
  struct Group {
    std::vector<int> members;
    std::vector<int> joined;

    std::string Name() const { return fmt::format("ranks {}", fmt::join(members, ", ")); }
  };

  std::vector<Group> all;
  // By rank, from its group ids to positions in `all`.
  std::vector<std::map<int64_t, size_t>> of_id;

  explicit SharedGroups(const std::vector<RankCalls>& ranks) : of_id(ranks.size()) {
    std::map<std::pair<std::vector<int>, int>, size_t> known;
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      CheckGroups(ranks[rank].groups, static_cast<int>(ranks.size()));
      std::map<std::vector<int>, int> duplicates;
      for (const auto& [group_id, members] : ranks[rank].groups) {
        if (std::ranges::count(members, rank) == 0) continue;
        const auto [entry, is_new] =
            known.try_emplace({members, duplicates[members]++}, all.size());
        if (is_new) all.push_back({members});
        all[entry->second].joined.push_back(rank);
        of_id[rank][group_id] = entry->second;
      }
    }
    for (const Group& group : all) {
      for (const int member : group.members) {
        if (std::ranges::binary_search(group.joined, member)) continue;
        Fail(ErrorType::kInvalidArgument, "rank {} has a group of {} that rank {} lacks",
             group.joined.front(), group.Name(), member);
      }
    }
  }
};

// Takes every rank through its calls of one program, each of which waits for all who take part.
class Rehearsal {
 public:
  using Calls = std::vector<CollectiveCall> CollectiveCalls::*;

  Rehearsal(const std::vector<RankCalls>& ranks, const SharedGroups& groups, Calls calls)
      : ranks_(ranks),
        groups_(groups),
        calls_(calls),
        places_(ranks.size()),
        waiting_(groups.all.size()),
        ready_(ranks.size()) {
    std::iota(ready_.rbegin(), ready_.rend(), 0);
  }

  void Run() {
    while (!ready_.empty()) {
      const int rank = ready_.back();
      ready_.pop_back();
      if (CallOf(rank) != nullptr) Arrive(rank);
    }
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (CallOf(rank) != nullptr) FailAsStuck(rank);
    }
  }

 private:
  struct Place {
    size_t call = 0;
    // Empty until the rank has arrived at that call.
    std::optional<size_t> group;
    // The global rank of the call's peer, and the messages that have gone each way.
    int peer = -1;
    size_t sent = 0;
    size_t received = 0;
  };

  // Null once the rank has made them all.
  const CollectiveCall* CallOf(int rank) const {
    const std::vector<CollectiveCall>& calls = *ranks_[rank].calls.*calls_;
    return places_[rank].call < calls.size() ? &calls[places_[rank].call] : nullptr;
  }

  void GoOn(int rank) {
    places_[rank] = {.call = places_[rank].call + 1};
    ready_.push_back(rank);
  }

  void Arrive(int rank) {
    const CollectiveCall& call = *CallOf(rank);
    const auto found = groups_.of_id[rank].find(call.group_id);
    if (found == groups_.of_id[rank].end()) {
      Fail(ErrorType::kNotFound, "{}: rank {} has no {} {}", call.origin, rank,
           ProcessGroup::kResourceName, call.group_id);
    }
    const SharedGroups::Group& group = groups_.all[found->second];
    const int64_t size = std::ssize(group.members);
    Require(call.members == 0 || call.members == size,
            "{} on rank {}: nranks is {}, but the group has {} member(s)", call.origin, rank,
            call.members, size);
    Require(std::max(call.root, call.peer) < size, "{} on rank {}: {} {} is outside a group of {}",
            call.origin, rank, call.peer < 0 ? "root" : "peer", std::max(call.root, call.peer),
            size);
    places_[rank].group = found->second;
    if (call.peer >= 0) return Exchange(rank, group.members[call.peer]);

    std::vector<int>& waiting = waiting_[found->second];
    waiting.push_back(rank);
    if (const CollectiveCall& first = *CallOf(waiting.front()); first.signature != call.signature) {
      Fail(ErrorType::kInvalidArgument,
           "among {}, rank {} runs {} in {}, but rank {} runs {} in {}", group.Name(),
           waiting.front(), first.signature, first.origin, rank, call.signature, call.origin);
    }
    if (std::ssize(waiting) < size) return;
    for (const int member : std::exchange(waiting, {})) GoOn(member);
  }

  void Exchange(int rank, int peer) {
    places_[rank].peer = peer;
    const bool facing = places_[peer].peer == rank && places_[peer].group == places_[rank].group;
    if (facing) {
      Deliver(rank, peer);
      Deliver(peer, rank);
    }
    if (facing && peer != rank && HasExchangedAll(peer)) GoOn(peer);
    if (HasExchangedAll(rank)) GoOn(rank);
  }

  void Deliver(int from, int to) {
    const CollectiveCall& sender = *CallOf(from);
    const CollectiveCall& receiver = *CallOf(to);
    size_t& sent = places_[from].sent;
    size_t& received = places_[to].received;
    for (; sent < sender.sent.size() && received < receiver.received.size(); ++sent, ++received) {
      Require(sender.sent[sent] == receiver.received[received],
              "rank {} sends {} in {}, but rank {} expects {} in {}", from, sender.sent[sent],
              sender.origin, to, receiver.received[received], receiver.origin);
    }
  }

  bool HasExchangedAll(int rank) const {
    return places_[rank].sent == CallOf(rank)->sent.size() &&
           places_[rank].received == CallOf(rank)->received.size();
  }

  // A rank that this one waits for.
  int AwaitedBy(int rank) const {
    const Place& place = places_[rank];
    if (place.peer >= 0) return place.peer;
    return *std::ranges::find_if(groups_.all[place.group.value()].members, [&](int member) {
      return places_[member].group != place.group || places_[member].peer >= 0;
    });
  }

  std::string Wait(int rank) const {
    const CollectiveCall* call = CallOf(rank);
    if (call == nullptr) return "has no collective left";
    const Place& place = places_[rank];
    const std::string purpose = place.peer < 0 ? call->signature
                                : place.sent < call->sent.size()
                                    ? "sending " + call->sent[place.sent]
                                    : "receiving " + call->received[place.received];
    return fmt::format("waits for rank {} in {} on process group {}, {}", AwaitedBy(rank),
                       call->origin, call->group_id, purpose);
  }

  [[noreturn]] void FailAsStuck(int rank) const {
    const int awaited = AwaitedBy(rank);
    Fail(ErrorType::kInvalidArgument, "rank {} {}, but rank {} {}", rank, Wait(rank), awaited,
         Wait(awaited));
  }

  const std::vector<RankCalls>& ranks_;
  const SharedGroups& groups_;
  Calls calls_;
  std::vector<Place> places_;
  // By group, the ranks that have arrived at its next call.
  std::vector<std::vector<int>> waiting_;
  std::vector<int> ready_;
};

}  // namespace

CollectiveCalls CallsOf(const Program& startup, const Program& main) {
  return {CallsIn(startup), CallsIn(main)};
}

void MatchCollectives(const std::vector<RankCalls>& ranks) {
  const SharedGroups groups =
      Within("the ranks' groups do not match", [&] { return SharedGroups(ranks); });
  Within("the startup programs' collectives do not match",
         [&] { Rehearsal(ranks, groups, &CollectiveCalls::startup).Run(); });
  Within("the ranks' collectives do not match",
         [&] { Rehearsal(ranks, groups, &CollectiveCalls::step).Run(); });
}

void MatchCollectives(const RankCalls& own, int rank, int world_size, Store& store) {
  const auto key = [](int of) { return fmt::format("collectives.{}", of); };
  if (rank != 0) {
    std::string bytes;
    SortedJson::to_cbor({{"groups", own.groups}, {"calls", *own.calls}}, bytes);
    return store.Set(key(rank), bytes);
  }
  std::vector<RankCalls> ranks = {own};
  for (int other = 1; other < world_size; ++other) {
    const SortedJson posted = SortedJson::from_cbor(store.Wait(key(other)));
    ranks.push_back({posted["groups"].get<GroupMap>(),
                     std::make_shared<CollectiveCalls>(posted["calls"].get<CollectiveCalls>())});
  }
  MatchCollectives(ranks);
}

}  // namespace shakedown
