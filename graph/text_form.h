// Prints a program as text and parses that text back, for people and for tests. To store a program,
// use graph/serialization.h.

#pragma once

#include <string>
#include <string_view>

#include "graph/program.h"

namespace shakedown {

// The text form looks like this:
//
//   feed %x: f32[8,4]
//   param %w: f32[4,4]
//   state %on: bool[1]
//   matmul_v2(X=%x, Y=%w) {trans_y=true} -> (Out=%y: f32[8,4])
//   if %on {
//     scale(X=%w) {scale=0.5} -> (Out=%half: f32[4,4]) @optimize
//     yield [%half]
//   } else [%w] -> [%w#1: f32[4,4]] @optimize
//   store %w#1
//   output %y
//
// `#n` tells the versions of a variable apart. Attributes at their defaults are left out. A number
// with a fraction is a float unless it ends in `d`, and `dense f32[2] [1,2]` is a tensor. After its
// role, an op may have `@recomputed`, `@stage(1)` and `@scope("layers.3.mlp")`, in that order. The
// value `%w@GRAD` is the gradient of `w`. `//` starts a comment.
std::string ToText(const Program& program);

// The types of results may be left out; those that are given are checked.
Program ParseText(std::string_view text, const OpRegistry& registry);

// Sets `gradient_of` from the names, for a format that has nothing else to say it with: this one,
// and Paddle's.
void MarkGradientsByName(Program& program);

}  // namespace shakedown
