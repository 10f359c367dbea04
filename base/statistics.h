// Summarizes repeated measurements, such as step times. Callers must pass at least one sample.

#pragma once

#include <vector>

namespace shakedown {

// A mean with its 95% confidence interval.
struct Interval {
  double mean = 0;
  double low = 0;
  double high = 0;
};

// A robust estimate of a time, since other work on the host can only lengthen the samples.
double LowerQuartile(std::vector<double> samples);

// By Student's t. One sample gives an interval of no width.
Interval IntervalOfMean(const std::vector<double>& samples);

}  // namespace shakedown
