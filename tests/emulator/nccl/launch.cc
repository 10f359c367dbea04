#include "tests/emulator/nccl/launch.h"

#include <chrono>
#include <set>
#include <thread>
#include <tuple>

#include "tests/emulator/device_work.h"
#include "tests/emulator/nccl/status.h"

namespace emulator::nccl {
namespace {

using std::chrono::steady_clock;

// How long a launch waits for a peer's next chunk. Otherwise a long message would move only as
// often as the host polls.
constexpr std::chrono::microseconds kLinger{1000};

// Operations with the same route share mailboxes, and so take turns.
using Route = std::tuple<const Communicator*, Kind, int>;

Route RouteOf(const Operation& operation) {
  const Kind kind = operation.PointToPoint() ? operation.signature.kind : Kind::kAllReduce;
  return {operation.communicator.get(), kind, operation.peer};
}

}  // namespace

std::vector<CommunicatorPtr> CommunicatorsOf(const std::vector<Operation>& operations) {
  std::set<CommunicatorPtr> all;
  for (const Operation& operation : operations) all.insert(operation.communicator);
  return {all.begin(), all.end()};
}

Launch::Launch(std::vector<Operation> operations, bool captured)
    : operations_(std::move(operations)),
      communicators_(CommunicatorsOf(operations_)),
      captured_(captured) {
  for (const auto& communicator : communicators_) communicator->captured_launches += captured_;
}

Launch::~Launch() {
  for (const auto& communicator : communicators_) communicator->captured_launches -= captured_;
}

bool Launch::Run() {
  if (transfers_.empty() && !Begin()) return false;
  for (steady_clock::time_point deadline; !transfers_.empty();) {
    if (Advance()) {
      deadline = steady_clock::now() + kLinger;
    } else if (steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds{10});
    } else {
      NoticeLostPeers();
      if (!transfers_.empty()) return false;
    }
  }
  for (const auto& communicator : communicators_) communicator->running = nullptr;
  return true;
}

bool Launch::Begin() {
  for (const auto& communicator : communicators_) {
    if (communicator->running != nullptr) return false;
  }
  for (const auto& communicator : communicators_) communicator->running = this;
  for (const Operation& operation : operations_) {
    const std::span<const char> input = operation.Input();
    const std::span<char> output = operation.Output();
    if (!input.empty()) Reads(input.data(), input.size());
    if (!output.empty()) Writes(output.data(), output.size());
    transfers_.emplace_back(operation);
  }
  return true;
}

bool Launch::Advance() {
  bool advanced = false;
  std::set<Route> taken;
  for (Transfer& transfer : transfers_) {
    if (transfer.Done() || !taken.insert(RouteOf(transfer.operation())).second) continue;
    advanced |= transfer.Advance();
  }
  return std::erase_if(transfers_, std::mem_fn(&Transfer::Done)) > 0 || advanced;
}

void Launch::NoticeLostPeers() {
  std::vector<std::pair<Communicator*, int>> lost;
  for (const Transfer& transfer : transfers_) {
    Communicator* communicator = transfer.operation().communicator.get();
    for (const int peer : transfer.awaited()) {
      if (communicator->segment->Gone(peer)) lost.emplace_back(communicator, peer);
    }
  }
  // A peer may have done its part just before it went.
  if (lost.empty() || Advance()) return;
  for (const auto& [communicator, peer] : lost) {
    if (communicator->error != ncclSuccess) continue;
    communicator->error =
        Fail(ncclRemoteError, "work waits for rank " + std::to_string(peer) + ", which is gone");
  }
}

}  // namespace emulator::nccl
