#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace shakedown {

// One piece of a step's work, with every address and size already bound.
using Launch = std::function<void()>;

// What the executor needs of a device. Launches take effect in the order that they are called.
class Device {
 public:
  virtual ~Device() = default;

  // "cpu" or "cuda".
  virtual std::string Kind() const = 0;
  // The hardware, for people.
  virtual std::string Description() const = 0;
  // How much this rank can allocate.
  virtual int64_t FreeBytes() const = 0;
  // Resident memory, aligned to kArenaAlignment.
  virtual std::shared_ptr<std::byte> Allocate(int64_t bytes) = 0;

  // These two wait for earlier launches.
  virtual void Write(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void Read(std::span<std::byte> to, const std::byte* from) = 0;

  virtual Launch BindCopy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
};

// Every tensor starts at a multiple of this, which is what cuBLASLt assumes.
constexpr int64_t kArenaAlignment = 256;

}  // namespace shakedown
