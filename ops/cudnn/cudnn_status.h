#pragma once

#include <string_view>

namespace shakedown::cuda {

// `status` is a cudnnStatus_t, and `doing` completes "while ...". Without a `message`, the
// library's last one is used.

// Throws the Error of the status's class, unless it is success.
void CheckCudnn(int status, std::string_view doing, std::string_view message = {});
// The same, but returns false where the library only lacks support for what was asked.
bool CudnnSupports(int status, std::string_view doing, std::string_view message = {});

}  // namespace shakedown::cuda
