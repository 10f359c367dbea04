#pragma once

#include <vector>

namespace shakedown {

// A mean with its 95% confidence interval.
struct Interval {
  double mean = 0;
  double low = 0;
  double high = 0;
};

// Of times, a measure that other work on the machine hardly moves, as that only ever adds to them.
double LowerQuartile(std::vector<double> samples);

// By Student's t. One sample gives an interval of no width.
Interval IntervalOfMean(const std::vector<double>& samples);

}  // namespace shakedown
