#include "tuner/launch/assignment.h"

#include <fstream>
#include <set>

#include "tuner/format/own_outputs.h"
#include "tuner/format/rank_log.h"
#include "tuner/import/load_context.h"
#include "tuner/launch/paddle_launch.h"
#include "tuner/trial/launch_environment.h"

namespace shakedown {
namespace {

// A context other than rank 0's names its rank as plainly as --rank does.
bool TakesLaunchersRank(const TrialRequest& request,
                        const std::optional<LaunchEnvironment>& launch) {
  if (!launch || request.rank || request.settings.only_rank >= 0) return false;
  std::error_code unreadable;
  return fs::is_directory(request.context_file, unreadable) ||
         (launch->size > 1 && request.context_file.filename() == ContextFileName(0));
}

std::optional<Address> RendezvousAddress(const std::string& requested,
                                         const std::optional<LaunchEnvironment>& launch) {
  if (requested.empty() || (launch && launch->local_size == launch->size)) return std::nullopt;
  if (requested != "launcher") return Address::Parse(requested);
  Require(launch && !launch->address.empty(),
          "--rendezvous launcher needs MASTER_ADDR and MASTER_PORT, or PADDLE_MASTER, from the "
          "launcher of these ranks; give HOST:PORT");
  Address address = Address::Parse(launch->address);
  // The launcher's own rendezvous takes the port that it names.
  ++address.port;
  return address;
}

std::optional<Address> WithToken(std::optional<Address> address, const std::string& token) {
  Require(
      !address || address->IsLoopback() || !token.empty(),
      "other hosts can reach the rendezvous at {}, so it needs a token; give all ranks the same "
      "secret in SHAKEDOWN_TOKEN or --token_file",
      address ? address->ToString() : "");
  return address;
}

// Adds the files that may belong to the trial, for when this rank's context cannot be read.
void AddPossibleInputs(const fs::path& folder, const fs::path& result_file,
                       std::vector<fs::path>& inputs) {
  const int contexts = CountContexts(folder);
  for (int rank = 0; rank < contexts; ++rank) inputs.push_back(folder / ContextFileName(rank));
  // Data and weights can have any name, but are not JSON.
  std::error_code absent;
  if (contexts > 0 && fs::is_regular_file(result_file, absent) &&
      result_file.extension() != ".json" && *fs::relative(result_file, folder).begin() != ".." &&
      fs::file_size(result_file) > 0 && std::ifstream(result_file).peek() != '{') {
    inputs.push_back(result_file);
  }
}

void RequireOwnFiles(std::vector<fs::path> outputs, const fs::path& result_file) {
  outputs.push_back(result_file);
  std::set<fs::path> taken;
  for (const fs::path& output : outputs) {
    std::error_code unreadable;
    const fs::path real = fs::weakly_canonical(fs::absolute(output), unreadable);
    Require(unreadable || fs::is_other(output, unreadable) || taken.insert(real).second,
            "two outputs are both written to {}; give each a file of its own", output.string());
  }
}

}  // namespace

Assignment::Assignment(const TrialRequest& request)
    : context_file(request.context_file),
      result_file(request.result_file),
      refusal(request.usage_error) {
  const RunSettings& settings = request.settings;
  std::optional<LaunchEnvironment> launch = LaunchEnvironment::Find();
  const bool launched = TakesLaunchersRank(request, launch);
  const std::optional<int> rank = launched ? launch->rank : request.rank;
  std::error_code unreadable;
  const bool is_folder = fs::is_directory(context_file, unreadable);
  const fs::path folder = is_folder ? context_file : FolderOf(context_file);
  if (is_folder || launched)
    context_file = folder / ContextFileName(rank.value_or(std::max<int>(settings.only_rank, 0)));
  const int contexts = launched ? CountContexts(folder) : 0;
  spare = request.allows_spares && contexts > 0 && rank >= contexts;
  if (spare) return;

  const auto attempt = [&](const auto& step) {
    try {
      step();
      return true;
    } catch (...) {
      if (!refusal) refusal = CurrentError();
      return false;
    }
  };
  attempt([&] {
    Require(contexts == 0 || launch->size == contexts ||
                (request.allows_spares && launch->size > contexts),
            "{} started {} process(es), but the trial has {} rank(s)",
            launch ? launch->launcher : "", launch ? launch->size : 0, contexts);
  });
  std::vector<fs::path> inputs = {context_file};
  bool knows_inputs = false;
  const bool sound = attempt([&] {
    context = LoadContext(context_file);
    for (int other = 0; other < context.world_size; ++other)
      inputs.push_back(folder / ContextFileName(other));
    for (fs::path& file : InputFiles(context, folder)) inputs.push_back(std::move(file));
    knows_inputs = true;
    if (result_file.empty() && !context.paddle_result_file.empty()) {
      result_file = PaddleResultFile(context, folder);
      CheckPaddleLaunch(settings);
    }
    if (result_file.empty()) result_file = ResultInside(folder, context.result_file);
    Require(rank.value_or(context.rank) == context.rank,
            "--rank is {}, but {} is the context of rank {}", rank.value_or(0),
            context_file.string(), context.rank);
    Require(settings.only_rank < 0 || settings.only_rank == context.rank,
            "--only_rank is {}, but {} is the context of rank {}", settings.only_rank,
            context_file.string(), context.rank);
    if (!settings.follow_links) RequireNoLinksOut(context, folder);
    RequireDistinct(settings.OutputFiles(), inputs);
    RequireOwnFiles(settings.OutputFiles(), result_file);
  });
  if (!sound) {
    // The folder and the file's name still say enough to tell the other ranks.
    context.world_size = std::max(context.world_size, CountContexts(folder));
    for (int other = 0; other < context.world_size; ++other) {
      if (context_file.filename() == ContextFileName(other)) context.rank = other;
    }
  }
  context.rank = rank.value_or(context.rank);
  if (result_file.empty()) result_file = folder / kDefaultResultFile;
  if (!knows_inputs) AddPossibleInputs(folder, result_file, inputs);
  RequireDistinct({result_file, FolderOf(result_file) / LogFileName(context.rank)}, inputs);
  if (request.result_file.empty() && context.paddle_result_file.empty())
    RequireResultIsReplaceable(result_file);
  RequireLogIsReplaceable(FolderOf(result_file), context.rank);

  // It may be the launcher of something else, such as the shell that this was typed in.
  if (launch && !launched && launch->size != context.world_size) launch.reset();
  const int ranks = settings.RunningRanks(context.world_size);
  device_id = request.device_id.value_or(launch ? launch->DeviceId() : 0);
  local_ranks = launch ? std::min(launch->local_size, context.world_size) : context.world_size;
  job = settings.token.empty() && launch ? launch->job : settings.token;
  if (ranks > 1)
    attempt([&] { address = WithToken(RendezvousAddress(settings.rendezvous, launch), job); });
}

}  // namespace shakedown
