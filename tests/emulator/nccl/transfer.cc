#include "tests/emulator/nccl/transfer.h"

#include <algorithm>
#include <cstring>

#include "tests/emulator/device_work.h"
#include "tests/emulator/nccl/reduce.h"

namespace emulator::nccl {

Transfer::Transfer(const Operation& operation)
    : operation_(&operation), posted_(operation.communicator->ranks) {}

bool Transfer::Done() const {
  const bool aborted = operation_->communicator->segment == nullptr;
  return aborted || (started_ && offset_ == operation_->BlockBytes());
}

bool Transfer::Advance() {
  awaited_.clear();
  if (!operation_->PointToPoint()) return AdvanceCollective();
  const bool advanced = operation_->Is(Kind::kSend) ? AdvanceSend() : AdvanceReceive();
  if (!advanced) awaited_.push_back(operation_->peer);
  return advanced;
}

bool Transfer::AdvanceCollective() {
  const Communicator& self = *operation_->communicator;
  const auto inbox = [&](int peer) -> Mailbox& {
    return self.segment->Between(peer, self.rank, Lane::kCollective);
  };
  bool advanced = false;
  for (int peer = 0; peer < self.ranks; ++peer) {
    if (peer == self.rank) continue;
    Mailbox& outbox = self.segment->Between(self.rank, peer, Lane::kCollective);
    if (!posted_[peer] && !outbox.full) {
      Post(outbox, ChunkFor(peer));
      advanced = posted_[peer] = true;
    }
    if (!posted_[peer] || !inbox(peer).full) awaited_.push_back(peer);
  }
  if (!awaited_.empty()) return advanced;

  // All of this rank's chunks are out by now, so an in-place result may overwrite them.
  std::vector<const char*> chunks;
  for (int peer = 0; peer < self.ranks; ++peer) {
    if (peer != self.rank) RequireAgreement(inbox(peer), peer);
    chunks.push_back(peer == self.rank ? ChunkFor(peer) : inbox(peer).data());
  }
  if (!operation_->Output().empty()) Combine(chunks);
  for (int peer = 0; peer < self.ranks; ++peer) inbox(peer).full = false;
  posted_.assign(self.ranks, false);
  offset_ += ChunkBytes();
  return started_ = true;
}

// A chunk counts as sent only when the receiver has taken it.
bool Transfer::AdvanceSend() {
  const Communicator& self = *operation_->communicator;
  const int peer = operation_->peer;
  Mailbox& outbox = self.segment->Between(self.rank, peer, Lane::kPointToPoint);
  if (outbox.full) return false;
  if (posted_[peer]) {
    offset_ += ChunkBytes();
    started_ = true;
  }
  if (!Done()) Post(outbox, ChunkFor(peer));
  return posted_[peer] = true;
}

bool Transfer::AdvanceReceive() {
  const Communicator& self = *operation_->communicator;
  Mailbox& inbox = self.segment->Between(operation_->peer, self.rank, Lane::kPointToPoint);
  if (!inbox.full) return false;
  RequireAgreement(inbox, operation_->peer);
  std::copy_n(inbox.data(), ChunkBytes(), operation_->Output().data() + offset_);
  inbox.full = false;
  offset_ += ChunkBytes();
  return started_ = true;
}

const char* Transfer::ChunkFor(int peer) const {
  const Operation& operation = *operation_;
  if (operation.Input().empty()) return nullptr;
  if (operation.Is(Kind::kReduce) && peer != operation.signature.root) return nullptr;
  const bool scatters = operation.Is(Kind::kReduceScatter) || operation.Is(Kind::kAlltoAll);
  return operation.Input().data() + (scatters ? peer * operation.BlockBytes() : 0) + offset_;
}

size_t Transfer::ChunkBytes() const {
  return std::min(operation_->BlockBytes() - offset_,
                  operation_->communicator->segment->chunk_bytes());
}

void Transfer::Post(Mailbox& mailbox, const char* chunk) const {
  if (chunk != nullptr) std::memcpy(mailbox.data(), chunk, ChunkBytes());
  mailbox.signature = operation_->signature;
  mailbox.full = true;
}

void Transfer::RequireAgreement(const Mailbox& mailbox, int peer) const {
  Signature expected = operation_->signature;
  if (expected.kind == Kind::kRecv) expected.kind = Kind::kSend;
  if (mailbox.signature == expected) return;
  const auto call = [](int rank, const Signature& signature) {
    return "rank " + std::to_string(rank) + " calls " + NameOf(signature.kind) + " with " +
           Describe(signature);
  };
  Violation("ranks disagree: " + call(operation_->communicator->rank, operation_->signature) +
            ", but " + call(peer, mailbox.signature));
}

void Transfer::Combine(const std::vector<const char*>& chunks) const {
  const Signature& signature = operation_->signature;
  char* output = operation_->Output().data() + offset_;
  if (operation_->Reduces()) {
    Reduce(static_cast<ncclDataType_t>(signature.type), static_cast<ncclRedOp_t>(signature.op),
           chunks, output, ChunkBytes());
  } else if (operation_->Is(Kind::kBroadcast)) {
    std::memmove(output, chunks[signature.root], ChunkBytes());
  } else {
    for (size_t peer = 0; peer < chunks.size(); ++peer) {
      std::memmove(output + peer * operation_->BlockBytes(), chunks[peer], ChunkBytes());
    }
  }
}

}  // namespace emulator::nccl
