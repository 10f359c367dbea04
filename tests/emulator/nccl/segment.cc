#include "tests/emulator/nccl/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/device_work.h"

namespace emulator::nccl {
namespace {

// Small, because a container's /dev/shm may hold only 64 MB.
constexpr size_t kMailBytes = size_t{8} << 20;

enum class Presence : uint8_t { kAbsent, kJoined, kLeft };

// Each rank locks one byte of the file. The system unlocks it however the process ends, even if
// nobody has reaped it, and no child inherits it.
struct flock LockOf(int rank) {
  struct flock lock {};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = rank;
  lock.l_len = 1;
  return lock;
}

}  // namespace

// All zeros at first.
struct Segment::Layout {
  std::atomic<int> ranks;
  std::atomic<Presence> presence[kMaxRanks];
  GpuIdentity gpus[kMaxRanks];
  alignas(Mailbox) char mail[kMailBytes];
};

std::unique_ptr<Segment> Segment::Join(const std::string& name, int ranks, int rank,
                                       GpuIdentity gpu) {
  std::unique_ptr<Segment> segment(new Segment);
  segment->name_ = name;
  segment->ranks_ = ranks;
  segment->rank_ = rank;
  const int file = segment->file_ = shm_open(name.c_str(), O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof(Layout)) != 0) return nullptr;
  void* memory = mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return nullptr;
  Layout& layout = *(segment->layout_ = static_cast<Layout*>(memory));

  const auto refuse = [&](const std::string& what) {
    shm_unlink(name.c_str());
    Violation(what);
  };
  if (const int others = layout.ranks.exchange(ranks); others != 0 && others != ranks) {
    refuse("ranks disagree on the size of a communicator");
  }
  const struct flock lock = LockOf(rank);
  if (fcntl(file, F_SETLK, &lock) != 0 || layout.presence[rank] != Presence::kAbsent) {
    refuse("two processes join a communicator as rank " + std::to_string(rank));
  }
  layout.gpus[rank] = gpu;
  layout.presence[rank] = Presence::kJoined;
  segment->Complete();
  return segment;
}

Segment::~Segment() {
  if (!name_.empty()) shm_unlink(name_.c_str());
  if (layout_ != nullptr) munmap(layout_, sizeof(Layout));
  if (file_ >= 0) close(file_);
}

bool Segment::Complete() {
  for (int rank = 0; rank < ranks_; ++rank) {
    if (layout_->presence[rank] == Presence::kAbsent) return false;
  }
  if (!name_.empty()) shm_unlink(name_.c_str());
  name_.clear();
  return true;
}

GpuIdentity Segment::GpuOf(int rank) const { return layout_->gpus[rank]; }

void Segment::Leave() { layout_->presence[rank_] = Presence::kLeft; }

bool Segment::Gone(int rank) const {
  const Presence presence = layout_->presence[rank];
  if (presence != Presence::kJoined || rank == rank_) return presence == Presence::kLeft;
  struct flock lock = LockOf(rank);
  return fcntl(file_, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

Mailbox& Segment::Between(int from, int to, Lane lane) const {
  const size_t index = (from * ranks_ + to) * 2 + static_cast<int>(lane);
  return *reinterpret_cast<Mailbox*>(layout_->mail + index * (sizeof(Mailbox) + chunk_bytes()));
}

size_t Segment::chunk_bytes() const {
  return (kMailBytes / (2 * ranks_ * ranks_) / sizeof(Mailbox) - 1) * sizeof(Mailbox);
}

}  // namespace emulator::nccl
