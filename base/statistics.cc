#include "base/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>

namespace shakedown {

double LowerQuartile(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 4);
}

Interval IntervalOfMean(const std::vector<double>& samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::reduce(samples.begin(), samples.end()) / count;
  if (samples.size() < 2) return {mean, mean, mean};
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  const double reach = boost::math::quantile(boost::math::students_t(count - 1), 0.975) *
                       std::sqrt(squares / (count - 1) / count);
  return {mean, mean - reach, mean + reach};
}

}  // namespace shakedown
