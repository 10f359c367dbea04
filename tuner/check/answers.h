#pragma once

#include "graph/attribute.h"
#include "graph/host_tensor.h"
#include "tuner/check/check_record.h"

namespace shakedown {

// To so many significant digits, so that a record holds no digits of noise.
double Rounded(double number, int digits);

// Refuses an output that is not finite.
OutputSummary Summarize(const std::string& name, const HostTensor& output);

// How far one loss, or the worst number of one output, is from its reference.
struct Deviation {
  // Such as "the loss of step 3".
  std::string what;
  double reference = 0;
  double actual = 0;
  // Infinite where an integer differs.
  double relative = 0;
};

// Why two runs cannot be compared number by number, such as an output that one lacks.
Strings ShapeDifferences(const Answers& recorded, const Answers& now);

// One for each loss and then each output. The two must have no difference of shape.
std::vector<Deviation> Deviations(const Answers& reference, const Answers& actual);

// Over every element. The two must have as many.
Deviation WorstElement(const std::string& name, const HostTensor& reference,
                       const HostTensor& actual);

}  // namespace shakedown
