#include "tuner/search/framework_exports.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "tuner/search/exports/framework.h"

namespace shakedown {
namespace {

const std::array all_frameworks = {AccelerateExport(), DeepSpeedExport(), MegatronExport(),
                                   PaddleExport(), TorchtitanExport()};

}  // namespace

Strings FrameworkNames() {
  Strings names;
  names.reserve(all_frameworks.size());
  for (const FrameworkExport& framework : all_frameworks) names.emplace_back(framework.name);
  return names;
}

std::string WhyNotIn(const std::string& framework, const Strategy& strategy,
                     const ModelOutline& model) {
  const auto* const found = std::ranges::find(all_frameworks, framework, &FrameworkExport::name);
  Require(found != all_frameworks.end(), "there is no export for {}", framework);
  const std::string why = strategy.tp_mode == Strategy::TensorMode::k1d
                              ? found->why_not(strategy, model)
                              : "has no 2D, 2.5D or 3D tensor parallelism";
  return why.empty() ? why : fmt::format("{} {}", found->title, why);
}

std::map<std::string, std::string> FrameworkExports(const Strategy& strategy,
                                                    const ModelOutline& model) {
  std::map<std::string, std::string> files;
  for (const FrameworkExport& framework : all_frameworks) {
    if (WhyNotIn(framework.name, strategy, model).empty())
      files[framework.file] = framework.write(strategy, model);
  }
  return files;
}

Strings MissingExports(const Strategy& strategy, const ModelOutline& model) {
  Strings sentences;
  for (const FrameworkExport& framework : all_frameworks) {
    if (const std::string why = WhyNotIn(framework.name, strategy, model); !why.empty()) {
      sentences.push_back(fmt::format(
          "{} is not written, as it would not reproduce the winner: {}.", framework.file, why));
    }
  }
  return sentences;
}

Strings FrameworkExportNames() {
  Strings names;
  names.reserve(all_frameworks.size());
  for (const FrameworkExport& framework : all_frameworks) names.emplace_back(framework.file);
  return names;
}

}  // namespace shakedown
