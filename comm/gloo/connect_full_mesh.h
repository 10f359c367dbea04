#pragma once

#include <memory>

namespace shakedown {

// Gloo's connectFullMesh took the store by reference until April 2025, and has taken a shared_ptr
// since. Its version number did not change.
template <typename Context, typename Store, typename Device>
void ConnectFullMesh(Context& context, const std::shared_ptr<Store>& store, Device& device) {
  if constexpr (requires { context.connectFullMesh(store, device); }) {
    context.connectFullMesh(store, device);
  } else {
    context.connectFullMesh(*store, device);
  }
}

}  // namespace shakedown
