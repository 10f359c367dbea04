#include "tools/cli/search_flags.h"

#include "tools/cli/model_flags.h"
#include "tuner/search/framework_exports.h"

namespace shakedown {

void AddSpaceFlags(Flags& flags, SpaceRequest& request) {
  flags.Section("Which strategies");
  flags.Add("space", "KEY=A:B,...",
            "Take only these values of these strategy keys, such as pp=1,zero=0:1",
            [&](const std::string& text) { request.space.Restrict(text); });
  flags.Add("precision", "fp32|bf16|fp16",
            "Of every candidate (default in a search: bf16 on a GPU, fp32 on the CPU or for "
            "--target paddle)",
            [&](const std::string& text) { request.precision = PrecisionNamed(text); });
  flags.Add("target", "NAME",
            "Keep to what an export reproduces in one of " + Join(FrameworkNames()),
            [&](const std::string& text) { request.target = OneOf(text, FrameworkNames()); });
}

}  // namespace shakedown
