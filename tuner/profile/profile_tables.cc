#include "tuner/profile/profile_tables.h"

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "tuner/profile/breakdowns.h"
#include "tuner/profile/findings.h"

namespace shakedown {
namespace {

// The waits of up to this many ranks each get a column.
constexpr size_t kMostRankColumns = 8;

std::string SizeText(double bytes) { return FormatBytes(static_cast<int64_t>(bytes)); }

// Replaces the rows past `top` with their sum.
template <typename Row, typename Add>
std::vector<Row> Shortened(std::vector<Row> rows, size_t top, std::string Row::*name,
                           const Add& add) {
  if (rows.size() <= top + 1) return rows;
  Row rest{};
  rest.*name = fmt::format("({} more)", rows.size() - top);
  for (const Row& row : std::span(rows).subspan(top)) add(rest, row);
  rows.resize(top);
  rows.push_back(std::move(rest));
  return rows;
}

ProfileTable TimeTable(const char* title, const char* heading, const std::vector<TimeRow>& all,
                       double step_seconds, size_t top) {
  ProfileTable table{title, {{"ms", "Of step", "Calls", "Roofline", "Bound", heading}}};
  for (const TimeRow& row : Shortened(all, top, &TimeRow::name,
                                      [](TimeRow&rest, const TimeRow&one) { rest.Add(one, 1); })) {
    const std::optional<double> share = row.RooflineShare();
    table.rows.push_back({InMilliseconds(row.seconds), InPercent(row.seconds / step_seconds),
                          fmt::format("{:g}", std::round(100 * row.calls) / 100),
                          share ? InPercent(*share) : "", share ? row.Bound() : "", row.name});
    table.bars.push_back(row.seconds / step_seconds);
  }
  return table;
}

ProfileTable RankTable(const TrialProfile& trial, size_t top) {
  ProfileTable table{"Time by rank",
                     {{"Step ms", "Forward", "Backward", "Optimizer", "Communication",
                       "Made others wait", "Rank"}}};
  const auto waiting = [](const RankTimes* rank) { return rank->phase_seconds.back(); };
  std::vector<const RankTimes*> ranks;
  for (const RankTimes& rank : trial.ranks) ranks.push_back(&rank);
  if (ranks.size() > top) {
    std::ranges::stable_sort(ranks, {}, waiting);
    table.note =
        fmt::format("These are the {} of the {} ranks that wait least.", top, ranks.size());
    ranks.resize(top);
  }
  for (const RankTimes* const rank : ranks) {
    Strings& row = table.rows.emplace_back(Strings{InMilliseconds(rank->step_seconds)});
    for (const double seconds : rank->phase_seconds) row.push_back(InMilliseconds(seconds));
    row.push_back(InMilliseconds(trial.waits.caused_seconds.at(rank->rank)));
    const bool straggles = trial.waits.straggler && trial.waits.straggler->rank == rank->rank;
    row.push_back(fmt::format("{}{}", rank->rank, straggles ? " (the straggler)" : ""));
  }
  return table;
}

ProfileTable CollectiveTable(const TrialProfile& trial, size_t top) {
  const bool by_rank = trial.ranks.size() <= kMostRankColumns;
  ProfileTable table{"Collectives", {{"Exposed ms", "Transfer"}}};
  Strings& headings = table.rows.front();
  for (size_t i = 0; by_rank && i < trial.ranks.size(); ++i)
    headings.push_back(fmt::format("Wait {}", trial.ranks[i].rank));
  if (!by_rank) headings.emplace_back("Mean wait");
  headings.insert(headings.end(), {"Last rank", "Received", "Collective"});
  const std::vector<CollectiveRow>& all = trial.waits.collectives;
  for (const CollectiveRow& one : std::span(all).first(std::min(top, all.size()))) {
    const CollectiveRow::OnRank mean = one.Mean();
    Strings& row = table.rows.emplace_back(
        Strings{InMilliseconds(mean.exposed_seconds), InMilliseconds(mean.transfer_seconds)});
    for (size_t i = 0; by_rank && i < trial.ranks.size(); ++i) {
      const auto own = one.by_rank.find(trial.ranks[i].rank);
      row.push_back(own == one.by_rank.end() ? "" : InMilliseconds(own->second.wait_seconds));
    }
    if (!by_rank) row.push_back(InMilliseconds(mean.wait_seconds));
    row.insert(row.end(), {one.last_rank < 0 ? "" : std::to_string(one.last_rank),
                           SizeText(one.bytes), one.name});
  }
  table.note =
      "A rank's wait lasts until its last peer arrives. Exposed time is not overlapped with "
      "compute.";
  if (all.size() > top) table.note += fmt::format(" There are {} more.", all.size() - top);
  return table;
}

ProfileTable BytesTable(std::string title, const char* heading, const Amounts& all, double total,
                        size_t top) {
  using Amount = Amounts::value_type;
  ProfileTable table{std::move(title), {{"Size", "Of arena", heading}}};
  for (const auto& [name, bytes] :
       Shortened(all, top, &Amount::first,
                 [](Amount&rest, const Amount&one) { rest.second += one.second; })) {
    table.rows.push_back({SizeText(bytes), InPercent(bytes / total), name});
    table.bars.push_back(bytes / total);
  }
  return table;
}

ProfileTable ChangeTable(const char* title, const char* heading,
                         const TrialDifference::Changes& all, bool is_time, size_t top) {
  const auto text = is_time ? InMilliseconds : SizeText;
  ProfileTable table{title, {{is_time ? "First ms" : "First", "Second", "Change", heading}}};
  const TrialDifference::Changes shown =
      Shortened(all, top, &AmountChange::name, [](AmountChange& rest, const AmountChange& one) {
        rest.first += one.first;
        rest.second += one.second;
      });
  double most = 0;
  for (const AmountChange& one : shown) most = std::max(most, std::abs(one.change()));
  for (const AmountChange& one : shown) {
    const char* const sign = one.change() > 0 ? "+" : one.change() < 0 ? "-" : "";
    table.rows.push_back(
        {text(one.first), text(one.second), sign + text(std::abs(one.change())), one.name});
    table.bars.push_back(most > 0 ? one.change() / most : 0);
  }
  return table;
}

}  // namespace

std::vector<std::pair<std::string, std::string>> FactsOfTrial(const TrialProfile& trial) {
  const TrialResult& result = trial.result;
  const Provenance& origin = result.provenance;
  std::vector<std::pair<std::string, std::string>> facts = {{"Trial", trial.name}};
  if (!origin.model.empty())
    facts.emplace_back("Model", fmt::format("{}, batch {}", origin.model, result.batch_size));
  if (!result.device.empty()) {
    facts.emplace_back(
        "Run",
        fmt::format(
            "{}{} rank(s) on {}{}", origin.strategy.empty() ? "" : origin.strategy + ": ",
            result.world_size, origin.hardware,
            result.device == "cpu" ? fmt::format(", {} thread(s) each", origin.threads) : ""));
  }
  if (trial.memory) {
    facts.emplace_back(
        "Memory",
        fmt::format("{} on rank {}{}", FormatBytes(trial.memory->total()), trial.memory_rank,
                    trial.shown_rank || trial.ranks.size() < 2 ? "" : ", which needs the most"));
  }
  if (!trial.time) return facts;
  facts.emplace_back(
      "Step", fmt::format("{} ms, the mean of {} step(s){}; its ops and waits add up to {}",
                          InMilliseconds(trial.time->step_seconds), result.step_seconds.size(),
                          trial.shown_rank         ? fmt::format(" on rank {}", *trial.shown_rank)
                          : trial.ranks.size() > 1 ? " and of all ranks"
                                                   : "",
                          InPercent(trial.time->accounted_seconds / trial.time->step_seconds)));
  const Roofline& roofline = trial.roofline;
  const bool uses_half = std::ranges::any_of(
      trial.time->ops, [](const TimeRow& row) { return row.launch->in_half_precision; });
  facts.emplace_back(
      "Roofline",
      fmt::format(
          "{} GFLOP/s in fp32{} and {} GB/s per rank{}", FormatRate(roofline.fp32_flops / 1e9),
          uses_half
              ? fmt::format(", {} in 16 bits,", FormatRate(roofline.half_precision_flops / 1e9))
              : "",
          FormatRate(roofline.bytes / 1e9),
          roofline.hardware == origin.hardware ? "" : ", those of " + roofline.hardware));
  return facts;
}

std::vector<ProfileTable> TimeTables(const TrialProfile& trial, size_t top) {
  if (!trial.time) return {};
  const TimeProfile& time = *trial.time;
  const double step = time.step_seconds;
  std::vector<TimeRow> phases = time.phases;
  std::erase_if(phases, [](const TimeRow& row) { return row.calls == 0; });
  phases.push_back({"between ops", std::max(step - time.accounted_seconds, 0.0)});
  std::vector tables = {TimeTable("Time by phase", "Phase", phases, step, phases.size()),
                        TimeTable("Time by op", "Op", time.ops, step, top),
                        TimeTable("Time by type of op", "Type", time.op_types, step, top)};
  tables.front().rows.back()[2] = "";
  if (time.modules.size() > 1)
    tables.push_back(TimeTable("Time by module", "Module", time.modules, step, top));
  if (trial.ranks.size() > 1) tables.push_back(RankTable(trial, top));
  if (!trial.waits.collectives.empty()) tables.push_back(CollectiveTable(trial, top));
  return tables;
}

std::vector<ProfileTable> MemoryTables(const TrialProfile& trial, size_t top) {
  if (!trial.memory) return {};
  const MemoryPeak& peak = *trial.memory;
  const auto total = static_cast<double>(peak.total());
  Amounts kinds;
  for (const auto& [kind, bytes] : BytesByKind(peak)) {
    if (bytes > 0) kinds.emplace_back(WithSpaces(kind), bytes);
  }
  Amounts tensors;
  for (const MemoryPeak::Tensor& one : peak.tensors) {
    tensors.emplace_back(
        fmt::format("{}: {}{}, {}", one.name, one.type,
                    one.module.empty() ? "" : " in " + one.module, InWords(one.kind)),
        one.bytes);
  }
  std::vector tables = {
      BytesTable(fmt::format("Memory at rank {}'s peak, by kind", trial.memory_rank), "Kind", kinds,
                 total, kinds.size())};
  const MemoryBreakdown& memory = trial.result.memory;
  Strings outside;
  if (memory.outside_arena > 0)
    outside.push_back(FormatBytes(memory.outside_arena) + " more on the device");
  if (memory.on_host > 0) outside.push_back(FormatBytes(memory.on_host) + " offloaded to the host");
  if (!outside.empty())
    tables[0].note = "Outside its arena, the largest rank has " + Join(outside, " and ") + ".";
  if (const Amounts modules = BytesByModule(peak); modules.size() > 1)
    tables.push_back(BytesTable("Memory at the peak, by module", "Module", modules, total, top));
  tables.push_back(BytesTable("Tensors that are alive at the peak", "Tensor", tensors, total, top));
  return tables;
}

std::vector<ProfileTable> FallbackTables(const TrialProfile& trial) {
  if (trial.result.fallbacks.empty()) return {};
  ProfileTable table{"Fallbacks from a vendor's kernel", {{"Library", "Refused", "Op and reason"}}};
  for (const Fallback& one : trial.result.fallbacks)
    table.rows.push_back({one.library, one.expected ? "no" : "yes", one.op + ": " + one.reason});
  return {table};
}

std::vector<ProfileTable> DifferenceTables(const ProfileReport& report, size_t top) {
  TrialDifference changes = DifferenceOf(report.trials.at(0), report.trials.at(1));
  for (AmountChange& kind : changes.memory_kinds) kind.name = WithSpaces(kind.name);
  for (TrialDifference::Changes* const bytes : {&changes.memory_kinds, &changes.memory_modules})
    std::erase_if(*bytes, [](const AmountChange& one) { return one.change() == 0; });
  std::erase_if(changes.phases,
                [](const AmountChange& one) { return one.first + one.second == 0; });
  // Another strategy gives many ops other names, so those that one trial lacks say little.
  constexpr double kLeastShareOfLoneOp = 0.1;
  std::erase_if(changes.ops, [&](const AmountChange& one) {
    const double step = report.trials[one.first > 0 ? 0 : 1].time->step_seconds;
    return (one.first == 0 || one.second == 0) &&
           one.first + one.second < kLeastShareOfLoneOp * step;
  });
  std::vector tables = {
      ChangeTable("Difference in time, by phase", "Phase", changes.phases, true, kTimedPhases),
      ChangeTable("Difference in time, by type of op", "Type", changes.op_types, true, top),
      ChangeTable("Difference in time, by module", "Module", changes.modules, true, top),
      ChangeTable("Difference in time, by op (without the short ones that only one trial has)",
                  "Op", changes.ops, true, top),
      ChangeTable("Difference in memory, by kind", "Kind", changes.memory_kinds, false,
                  MemoryPeak::kKinds),
      ChangeTable("Difference in memory, by module", "Module", changes.memory_modules, false, top)};
  std::erase_if(tables, [](const ProfileTable& table) { return table.bars.empty(); });
  return tables;
}

}  // namespace shakedown
