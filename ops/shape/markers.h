// Reads the result of an op with the trait kBoundedShape at its true size.

#pragma once

#include <functional>

#include "graph/host_tensor.h"
#include "graph/op_view.h"

namespace shakedown {

// `padded` is the op's result, and `read` gives the value of one of its inputs. The result of any
// other op comes back as it is.
HostTensor WithoutPadding(const OpView& op, HostTensor padded,
                          const std::function<HostTensor(ValueId)>& read);

}  // namespace shakedown
